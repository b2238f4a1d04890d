import pytest

from memory_pipeline import InputError, Memory
from memory_pipeline.config.locations import find_project
from memory_pipeline.config.settings import load_settings
from tests.support import git, repository, write


@pytest.mark.parametrize(
    ("origin", "project"),
    [
        ("https://user:pw@example.com/acme/shop.git", "acme-shop"),
        ("git@example.com:acme/shop.git", "acme-shop"),
        ("ssh://git@example.com:22/group/acme/shop/", "acme-shop"),
        (None, "My-Notes"),
    ],
)
def test_a_repository_names_the_project_everywhere_in_it(tmp_path, monkeypatch, origin, project):
    main = repository(tmp_path / "My Notes", {"docs/a.md": "x"}, origin)
    git(main, "worktree", "add", "--quiet", tmp_path / "tree")
    git(tmp_path, "clone", "--quiet", main, "clone")
    for folder in (main, main / "docs", tmp_path / "tree" / "docs", tmp_path / "clone"):
        monkeypatch.chdir(folder)
        assert find_project() == project


def test_the_flag_outranks_the_variable_which_outranks_global(monkeypatch):
    assert find_project() == "global"
    monkeypatch.setenv("POIMEN_PROJECT", "shop")
    assert (find_project(), find_project("other")) == ("shop", "other")


@pytest.mark.parametrize(
    "name", ["..", "../x", "/etc", "a/b", "a\\b", ".", "", "a\n", "a\0b", "x" * 300]
)
def test_a_project_name_cannot_escape_the_home(home, name):
    with pytest.raises(InputError, match="not a project name"):
        Memory(home, name)


def test_variables_outrank_the_file(home, monkeypatch):
    write(home, {"poimen.toml": 'chunk_size = 500\r\nprecision = "fp32"\r\n'.encode("utf-16")})
    monkeypatch.setenv("POIMEN_CHUNK_SIZE", "300")
    monkeypatch.setenv("POIMEN_SOMEONE_ELSES", "1")
    settings = load_settings(home)
    assert (settings.chunk_size, settings.precision) == (300, "fp32")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("modle = 'x'", "Unknown setting 'modle' in .*poimen.toml. Did you mean 'model'"),
        ("chunk_size = 'big'", "Bad value for chunk_size in .*poimen.toml"),
        ("precision = 'fp16'", "int8 or fp32"),
        ("\nmodel =", "poimen.toml.*line 2|poimen.toml.*end of document"),
    ],
)
def test_a_bad_setting_is_named(home, content, message):
    with pytest.raises(InputError, match=message):
        load_settings(write(home, {"poimen.toml": content}))


def test_a_misspelt_variable_is_named(home, monkeypatch):
    monkeypatch.setenv("POIMEN_CHUNKSIZE", "300")
    with pytest.raises(InputError, match="Did you mean POIMEN_CHUNK_SIZE"):
        load_settings(home)
