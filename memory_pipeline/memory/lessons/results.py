"""What `Memory` returns about failures: structs, which add nothing to its start-up time."""

from typing import Literal

from msgspec import Struct

from memory_pipeline.records.knowledge import Level

Grade = Literal["exact", "family", "similar"]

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


class Matches(list[Match]):
    """The matches of a look-up, best first."""

    def __init__(self, matches: list[Match], signature: str | None, degraded: list[str]) -> None:
        super().__init__(matches)
        self.signature, self.degraded = signature, degraded

    @property
    def matches(self) -> list[Match]:
        return list(self)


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
