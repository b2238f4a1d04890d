"""The parts of a run that a Python program may bring: verifiers, a judge, and models."""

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
    @property
    def name(self) -> str: ...

    def verify(self, subject: Subject) -> tuple[bool, str]:
        """Whether it passes, and what the judge and the next attempt should be told."""


class Ports(NamedTuple):
    providers: Mapping[str, ModelProvider] = {}
    verifiers: Sequence[Verifier] = ()
    judge: Judge | None = None

    def names(self) -> tuple[str, ...]:
        return (
            *(f"provider {role}" for role in sorted(self.providers)),
            *(f"verifier {one.name}" for one in self.verifiers),
            *(["judge"] if self.judge else []),
        )
