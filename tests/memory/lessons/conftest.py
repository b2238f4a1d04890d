import pytest

from tests.memory.lessons.shell import FILES, Shell
from tests.support import repository


@pytest.fixture
def shell(memory, tmp_path, monkeypatch):
    """A checkout of the project `shop`, which is also the working folder."""
    monkeypatch.chdir(folder := repository(tmp_path / "shop", FILES))
    return Shell(memory, folder)
