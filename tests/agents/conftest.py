import pytest

from memory_pipeline.agents import conversation
from memory_pipeline.prompts.registry import PromptRegistry
from tests.agents.harness import AgentHarness
from tests.support import repository


@pytest.fixture
def worktree(tmp_path):
    return repository(tmp_path / "shop", {"app.py": "print('shop')\n", ".gitignore": "*.log\n"})


@pytest.fixture
def harness(worktree, home, api, user_home):
    return AgentHarness(worktree, home, api, PromptRegistry())


@pytest.fixture
def waits(monkeypatch):
    """The delays between tries, which are noted and not slept."""
    waits, wait = [], conversation._wait

    def note(seconds, deadline):
        waits.extend([seconds] if seconds else [])
        wait(seconds if seconds > deadline.left() else 0, deadline)

    monkeypatch.setattr(conversation, "_wait", note)
    return waits
