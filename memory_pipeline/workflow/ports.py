"""The parts of a run that a Python program may bring: verifiers, a judge, and models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from memory_pipeline.agents.providers import ModelProvider
from memory_pipeline.domain.calls import Decision
from memory_pipeline.workflow.events import Checked, Verdict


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


class Evidence(NamedTuple):
    step: str
    attempt: int
    attempts_left: int
    candidate: str | None
    checks: Sequence[Checked]
    decisions: Mapping[str, Decision]
    """By the name of each agent that could block."""
    verdict: Verdict
    """What Poimen's own policy concludes, and why."""
    reason: str


class Judge(Protocol):
    def decide(self, evidence: Evidence) -> tuple[Verdict, str]:
        """The verdict and its reason. It can approve only what Poimen's own policy would."""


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
