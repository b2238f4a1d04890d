"""Lessons, and how far their outcomes let them be trusted.

A lesson stores the output that it was learned from, never its signature: that is derived.
"""

from msgspec import Struct

from memory_pipeline.records.rules import Cause

PROVEN = 0.7
"""A lesson is proven while its confidence is above this."""

FAILURES_TO_RETIRE = 3
LESSON = "lesson:"
"""Starts the key and the source of the document that makes a lesson searchable."""
SUMMARY = "lessons:"
"""Starts the key and the source of a tool's summary."""


class Lesson(Struct, frozen=True, omit_defaults=True):
    id: str
    evidence: str
    fix: str
    tool: str | None = None
    remaining: str = ""
    """The output after the fix, if other errors were left. The lesson is not about those."""
    commands: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    diff: str = ""
    dead_ends: tuple[str, ...] = ()
    command: str = ""
    """What failed, and passed in the end. A lesson that was taught has none."""
    runs: tuple[str, ...] = ()
    """The ids of the captured runs before and after the fix."""
    author: str = ""


class Outcome(Struct, frozen=True):
    lesson: str
    worked: bool
    run: str
    command: str


class Standing(Struct, frozen=True):
    lesson: Lesson
    outcomes: tuple[Outcome, ...] = ()

    def after(self, outcome: Outcome) -> "Standing":
        return Standing(self.lesson, (*self.outcomes, outcome))

    @property
    def worked(self) -> int:
        """A lesson that was observed has worked once by the time it is learned."""
        return bool(self.lesson.runs) + sum(outcome.worked for outcome in self.outcomes)

    @property
    def failed(self) -> int:
        return sum(not outcome.worked for outcome in self.outcomes)

    @property
    def confidence(self) -> float:
        """The share of successes, as if there had been three in four before the first."""
        return round((self.worked + 3) / (self.worked + self.failed + 4), 4)

    @property
    def is_proven(self) -> bool:
        return self.confidence > PROVEN

    @property
    def keeps_failing(self) -> bool:
        latest = self.outcomes[-FAILURES_TO_RETIRE:]
        return len(latest) == FAILURES_TO_RETIRE and not any(one.worked for one in latest)


class Signed(Struct, frozen=True):
    standing: Standing
    causes: tuple[Cause, ...]

    @property
    def lesson(self) -> Lesson:
        return self.standing.lesson

    @property
    def is_advisable(self) -> bool:
        """Whether it may be given as a fix with no output at hand."""
        return self.standing.is_proven and not all(cause.vague for cause in self.causes)

    def keys(self) -> frozenset[str]:
        return frozenset(cause.key for cause in self.causes)
