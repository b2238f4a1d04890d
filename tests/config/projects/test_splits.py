"""Projects that were stored when a repository's name was all that identified it."""

import pytest

from memory_pipeline import Memory
from tests.support import git, mem, repository, run, write
from tests.support.failure_outputs import missing


@pytest.fixture
def stored_as(home, embedder):
    """Stores a lesson, and a repository's notes, and leaves the home knowing no repository."""

    def store(project, top, module):
        with Memory(home, project, embedder=embedder) as memory:
            memory.teach(missing(module), f"Install {module}")
            memory.learn(top / "notes.md")
        (home / "log/.repositories.json").unlink()

    return store


def fix_for(module, top):
    return mem("lookup", input=missing(module).encode(), cwd=top)["matches"][0]["fix"]


def ports(top):
    return [
        hit["text"] for hit in mem("query", "port", cwd=top)["results"] if "port " in hit["text"]
    ]


@pytest.mark.slow
def test_two_that_were_mixed_keep_what_they_stored_and_are_apart_from_then_on(tmp_path, stored_as):
    alder = repository(tmp_path / "alder/api", {"notes.md": "The port is 7311."})
    birch = repository(tmp_path / "birch/api", {"notes.md": "The port is 7422."})
    stored_as("api", alder, "yaml"), stored_as("api", birch, "toml")
    before = mem("status", "--project", "api")["records"]
    status = mem("status", cwd=birch)
    assert (status["project"], status["pending"]) == ("birch-api", 0)
    assert (fix_for("toml", birch), fix_for("yaml", alder)) == ("Install toml", "Install yaml")
    assert ports(birch) == ["The port is 7422."]
    assert mem("status", cwd=alder)["records"] == before
    for top in (alder, birch):
        for command in ("status", "verify", "doctor"):
            done = run("mem", command, cwd=top)
            assert "mixed into project api" in done.stdout + done.stderr
    mem("teach", "--fix", "Ask Ada", input=missing("lxml").encode(), cwd=alder)
    assert "Ada" not in run("mem", "lookup", input=missing("lxml").encode(), cwd=birch).stdout
    mem("project", "birch-api", cwd=birch)
    assert mem("status", cwd=birch)["warnings"] == []


def test_a_namesake_that_was_cloned_later_gets_nothing(tmp_path, stored_as):
    alder = repository(tmp_path / "alder/api", {"notes.md": "The port is 7311."})
    stored_as("api", alder, "yaml")
    assert mem("status", cwd=alder)["project"] == "api"
    status = mem("status", cwd=repository(tmp_path / "birch/api", {"a.md": "New."}))
    assert (status["project"], status["records"], status["warnings"]) == ("birch-api", 0, [])


@pytest.mark.slow
def test_what_a_submodule_stored_under_its_own_name_is_still_found_in_it(tmp_path, stored_as):
    parts = repository(tmp_path / "parts", {"notes.md": "The port is 7311."})
    top = repository(tmp_path / "product", {"a.md": "A."})
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", "-q", parts, "parts")
    stored_as("parts", top / "parts", "yaml")
    assert fix_for("yaml", top / "parts") == fix_for("yaml", top) == "Install yaml"
    assert ports(top) == ["The port is 7311."]


@pytest.mark.parametrize("change", ["a remote", "a rename"])
@pytest.mark.slow
def test_a_repository_that_had_changed_its_name_gets_its_project_back(tmp_path, stored_as, change):
    top = repository(tmp_path / "shop", {"notes.md": "The port is 7311."})
    stored_as("shop", top, "yaml")
    if change == "a remote":
        git(top, "remote", "add", "origin", "git@example.invalid:acme/shop")
    else:
        top = top.rename(tmp_path / "store")
    assert fix_for("yaml", top) == "Install yaml"
    mem("learn", "notes.md", cwd=write(top, {"notes.md": "The port is 7422."}))
    assert ports(top) == ["The port is 7422."]
