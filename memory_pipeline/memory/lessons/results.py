"""What `Memory` returns about failures: structs, which add nothing to its start-up time."""

from typing import Literal

from msgspec import Struct

from memory_pipeline.domain.lessons import Kind
from memory_pipeline.domain.records import Level

Grade = Literal["exact", "family", "similar"]
Scope = Literal["project", "global"]

DEFAULT_BUDGET = 4096


class Taught(Struct, frozen=True):
    id: str
    signature: str
    summary: str
    state: str
    warnings: list[str]


class Match(Struct, frozen=True):
    """A lesson, and how well it fits. `fix` is for this error only if `match` is `exact`."""

    id: str
    match: Grade
    fix: str
    confidence: float
    summary: str
    difference: str
    dead_ends: list[str]
    commands: list[str]
    files: list[str]
    diff: str
    signature: str
    tool: str | None
    project: str
    worked: int
    failed: int
    author: str
    kind: Kind = "remedy"
    """The `fix` of `work` is what was changed then, and is no advice."""
    seen: int = 0
    harm: str = ""
    """Why it must not be repeated, as in "skips or weakens a test"."""


class Matches(list[Match]):
    """The matches of a look-up, best first."""

    def __init__(self, matches: list[Match], signature: str | None, degraded: list[str]) -> None:
        super().__init__(matches)
        self.signature, self.degraded = signature, degraded

    @property
    def matches(self) -> list[Match]:
        return list(self)


class ListedLesson(Struct, frozen=True):
    """`seen` counts the conversations that met its error, and `project` is where it was learned."""

    id: str
    kind: Kind
    summary: str
    fix: str
    scope: Scope
    seen: int
    worked: int
    failed: int
    confidence: float
    project: str
    stale: bool
    retired: bool
    harm: str


class LessonList(Struct, frozen=True):
    lessons: list[ListedLesson]


class Brief(Struct, frozen=True):
    """What a new conversation is told, with the lesson behind each line."""

    text: str
    lessons: list[ListedLesson]


class Repeating(Struct, frozen=True):
    """An error that several conversations met. `lesson` is the id of its advice, if it has any."""

    summary: str
    command: str
    conversations: int
    failures: int
    lesson: str | None
    project: str | None
    """Where that lesson is."""


class Report(Struct, frozen=True):
    """What memory did on this machine. `warnings` counts the lines of all the briefs."""

    since: str | None
    briefs: int
    warnings: int
    held: int
    failures: int
    shown: int
    applied: int
    worked: int
    repeating: list[Repeating]


class Captured(Struct, frozen=True):
    """`id` is `None` if nothing was recorded, and `signature` if no failure was."""

    id: str | None
    signature: str | None


class OpenFailure(Struct, frozen=True):
    id: str
    signature: str
    summary: str
    command: str
    checkout: str


class Resolved(Struct, frozen=True):
    lessons: list[Match]
    open: list[OpenFailure]
    degraded: list[str] = []


class ContextItem(Struct, frozen=True):
    id: str
    text: str
    source: str
    project: str
    level: Level
    score: float
    """A lesson's confidence, or another record's relevance."""


class Context(Struct, frozen=True):
    tier_1: list[ContextItem]
    tier_2: list[ContextItem]
    tier_3: list[ContextItem]
    tokens: int
    text: str
    degraded: list[str]


class Materialized(Struct, frozen=True):
    """Paths of SKILL.md files. `skipped` are in the way, and are not ours to replace."""

    folder: str
    written: list[str]
    unchanged: list[str]
    removed: list[str]
    skipped: list[str]
