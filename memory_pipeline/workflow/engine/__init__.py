"""The engine that executes a run: scheduling, attempts, gates, verifiers and permissions.

This module holds the ports: the parts of a run that a Python program may supply.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from memory_pipeline.agents.providers import ModelProvider
from memory_pipeline.workflow.state.judge_policy import Judge


class Subject(Protocol):
    """A commit to verify, checked out in `worktree`."""

    step: str
    base: str
    commit: str
    worktree: Path


class Verifier(Protocol):
    """A check on a commit, written in Python."""

    @property
    def name(self) -> str: ...

    def verify(self, subject: Subject) -> tuple[bool, str]:
        """Return whether the commit passes, and the text to show the judge and the next attempt."""


class Ports(NamedTuple):
    """The model providers (by stage), verifiers and judge that a Python program supplies."""

    providers: Mapping[str, ModelProvider] = {}
    verifiers: Sequence[Verifier] = ()
    judge: Judge | None = None

    def names(self) -> tuple[str, ...]:
        """Return a label for each supplied part, by which a resume can require it again."""
        return (
            *(f"provider {role}" for role in sorted(self.providers)),
            *(f"verifier {verifier.name}" for verifier in self.verifiers),
            *(["judge"] if self.judge else []),
        )
