import pytest

from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.sources.locations import locate
from memory_pipeline.sources.scan import walk
from tests.support import git, repository, write


def walked(folder, home):
    return walk(locate(folder, ProjectRegistry(home)), ProjectRegistry(home))


def found(folder, home):
    return sorted(str(f.path.relative_to(folder)) for f in walked(folder, home).files)


def test_ignore_rules_agree_with_git(notes, home):
    names = ["a.md", "b.tmp.md", "keep.tmp.md", "build/c.md", "docs/build.md", "docs/top.md"]
    names += ["top.md", "docs/private/d.md", "docs/e.tmp.md", "docs/draft.md", "local.md"]
    repository(notes, {".gitignore": "*.tmp.md\r\n!keep.tmp.md\nbuild/\n/top.md\n!\nbad\\\n"})
    write(notes, dict.fromkeys(names, "x") | {"docs/.gitignore": "private/\n!e.tmp.md\ndraft.*"})
    write(notes, {".git/info/exclude": "local.md"})
    for folder in (notes, notes / "docs"):
        listed = git(folder, "ls-files", "--others", "--exclude-standard", "*.md").split()
        assert found(folder, home) == sorted(listed) != []


def test_a_folder_that_is_named_is_learned_though_ignored(notes, home):
    repository(notes, {".gitignore": "private/\n", "private/a.md": "x"})
    assert found(notes / "private", home) == ["a.md"]


def test_hidden_files_packages_and_the_home_are_passed_over(notes):
    clutter = [".obsidian/a.md", "node_modules/p/README.md", "env/pyvenv.cfg", "env/a.txt"]
    write(notes, dict.fromkeys([*clutter, "home/vault/a.md", "a.py", "A.MD", "b.txt"], "x"))
    assert found(notes, notes / "home") == ["A.MD", "b.txt"]


@pytest.mark.parametrize(
    ("target", "reason"),
    [("link.md", "loops"), (".", "loops"), ("missing", "broken"), ("../secret.md", "leaves")],
)
def test_a_bad_link_is_named(notes, home, target, reason):
    write(notes, {"a.md": "x", "../secret.md": "x"})
    (notes / "link.md").symlink_to(target)
    [(place, why)] = walked(notes, home).skipped
    assert (place.path, found(notes, home)) == (notes / "link.md", ["a.md"])
    assert reason in why
