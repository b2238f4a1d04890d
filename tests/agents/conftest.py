import pytest

from memory_pipeline.agents import calling
from memory_pipeline.prompts.registry import Registry
from tests.agents.bench import Bench
from tests.support import repository


@pytest.fixture
def worktree(tmp_path):
    return repository(tmp_path / "shop", {"app.py": "print('shop')\n", ".gitignore": "*.log\n"})


@pytest.fixture
def bench(worktree, home, api, user_home):
    return Bench(worktree, home, api, Registry())


@pytest.fixture
def waits(monkeypatch):
    """The delays between tries, which are noted and not slept."""
    waits, wait = [], calling._wait

    def note(seconds, deadline):
        waits.extend([seconds] if seconds else [])
        wait(seconds if seconds > deadline.left() else 0, deadline)

    monkeypatch.setattr(calling, "_wait", note)
    return waits
