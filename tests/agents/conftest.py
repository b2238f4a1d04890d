import functools

import pytest

from memory_pipeline.agents import calling
from memory_pipeline.prompts.registry import Registry
from tests.agents.bench import Bench
from tests.support import repository


class RenderedOnce(Registry):
    """The real renderer takes a second, and many tests need the same prompt."""

    def render(self, role, variables, **options):
        key = repr((role, variables, options))
        if key not in _rendered():
            _rendered()[key] = super().render(role, variables, **options)
        return _rendered()[key]


@functools.cache
def _rendered():
    return {}


@pytest.fixture
def worktree(tmp_path):
    return repository(tmp_path / "shop", {"app.py": "print('shop')\n", ".gitignore": "*.log\n"})


@pytest.fixture
def bench(worktree, home, api, user_home):
    return Bench(worktree, home, api, RenderedOnce())


@pytest.fixture
def waits(monkeypatch):
    """The delays between tries, which are noted and not slept."""
    waits, wait = [], calling._wait

    def note(seconds, deadline):
        waits.extend([seconds] if seconds else [])
        wait(seconds if seconds > deadline.left() else 0, deadline)

    monkeypatch.setattr(calling, "_wait", note)
    return waits
