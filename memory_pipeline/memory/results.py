"""What `Memory` returns. A command's `--json` is its result, field for field.

A query's results are in `hits`: defining these classes would add a twentieth to its time.
"""

from dataclasses import dataclass, field
from typing import Any

from memory_pipeline.domain.lessons import Kind, Outcome
from memory_pipeline.domain.records import Level


@dataclass(frozen=True)
class FileProblem:
    path: str
    reason: str


@dataclass(frozen=True)
class PlannedChunk:
    source: str
    title: str
    text: str
    sha256: str
    lines: tuple[int, int]
    level: Level
    tags: list[str]


@dataclass(frozen=True)
class Learned:
    """`added`, `unchanged` and `superseded` count records; `redacted` counts secrets."""

    project: str
    files: int = 0
    added: int = 0
    unchanged: int = 0
    superseded: int = 0
    redacted: int = 0
    skipped: list[FileProblem] = field(default_factory=list)
    warnings: list[FileProblem] = field(default_factory=list)
    degraded: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Preview(Learned):
    """What learning would do."""

    chunks: list[PlannedChunk] = field(default_factory=list)


@dataclass(frozen=True)
class Similar:
    id: str
    text: str
    score: float
    """The cosine between it and the note that was added."""
    file: str | None
    """The file that it was learned from. Edit that: superseding would hide the rest of it too."""


@dataclass(frozen=True)
class Added:
    id: str
    sha256: str
    created: bool
    forgotten: bool
    """The text was forgotten or purged earlier, and stays out of search until that is undone."""
    redacted: int
    degraded: list[str]
    similar: list[Similar] = field(default_factory=list)
    """Near-duplicates in the same project, which the note could supersede. The nearest is first."""


@dataclass(frozen=True)
class ShownOccurrence:
    source: str
    title: str
    level: Level
    tags: list[str]
    lines: tuple[int, int]
    meta: dict[str, Any]


@dataclass(frozen=True)
class HistoryEntry:
    seq: int
    time: str
    event: str
    detail: str
    author: str = ""


@dataclass(frozen=True)
class ShownLesson:
    signature: str
    tool: str | None
    fix: str
    confidence: float
    command: str
    commands: list[str]
    files: list[str]
    diff: str
    dead_ends: list[str]
    evidence: str
    runs: list[str]
    outcomes: list[Outcome]
    worked: int
    failed: int
    kind: Kind = "remedy"
    seen: int = 0
    is_promoted: bool = False
    harm: str = ""


@dataclass(frozen=True)
class Shown:
    """A record. The fields that describe an occurrence are those of its first."""

    id: str
    sha256: str
    project: str
    state: str
    text: str
    title: str
    source: str
    sources: list[str]
    level: Level | None
    tags: list[str]
    meta: dict[str, Any]
    occurrences: list[ShownOccurrence]
    history: list[HistoryEntry]
    lesson: ShownLesson | None = None


@dataclass(frozen=True)
class Forgotten:
    id: str
    project: str
    state: str
    changed: bool


@dataclass(frozen=True)
class AuthorForgotten:
    author: str
    project: str
    state: str
    changed: list[str]
    """The ids of the records and lessons that are in that state now, and were not before."""
    relabelled: int
    """How many files and notes, in which they labelled others' texts, were put back or again."""


@dataclass
class Purged:
    dry_run: bool = False
    projects: list[str] = field(default_factory=list)
    records: list[str] = field(default_factory=list)
    """The ids of the records and lessons that are erased."""
    events: int = 0
    blobs: int = 0
    runs: list[str] = field(default_factory=list)
    """They can no longer be resumed, replayed, forked or rewound."""
    unreachable: list[FileProblem] = field(default_factory=list)


@dataclass(frozen=True)
class Exported:
    project: str
    file: str
    events: int
    runs: int
    redacted: int
    """How many events and blobs of runs had a secret."""


@dataclass(frozen=True)
class Imported:
    project: str
    events: int
    """How many were new."""
    records: int
    """How many more are live than before."""
    runs: int
    warnings: list[str]
    degraded: list[str]


@dataclass(frozen=True)
class Parity:
    """How an index differs from the log: ids of records, or keys of documents."""

    ok: bool = True
    missing: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def describe(self) -> str:
        lists = {"missing": self.missing, "extra": self.extra, "changed": self.changed}
        named = [
            f"{len(ids)} {kind} ({', '.join(ids[:5])}{', ...' if len(ids) > 5 else ''})"
            for kind, ids in lists.items()
            if ids
        ]
        return "; ".join([*named, *self.problems]) or "matches the log"


@dataclass(frozen=True)
class Rebuilt:
    project: str
    events: int
    records: int
    embedded: int
    swapped: bool
    parity: Parity
    drift: Parity
    """How the index that was live before the rebuild differed from the log."""
    degraded: list[str]


@dataclass(frozen=True)
class Verified:
    ok: bool
    events: int
    problems: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Status:
    project: str
    home: str
    records: int
    events: int
    model: str
    dimension: int | None
    backend: str
    index_lag: int
    pending: int
    projects: list[str]
    hook_log: str | None
    """Where hooks have written their faults, if they have had any."""
    warnings: list[FileProblem]
    degraded: list[str]
    server: str | None = None
    """For a client, whose status this is."""
    is_lag_known: bool = True
    """While OpenSearch is away, it may be further behind than `index_lag` says."""


@dataclass(frozen=True)
class VaultFile:
    path: str


@dataclass(frozen=True)
class Vault:
    folder: str
    files: list[VaultFile]


@dataclass(frozen=True)
class Hit:
    id: str
    text: str
    title: str
    source: str
    sources: list[str]
    lines: tuple[int, int]
    project: str
    level: Level
    tags: list[str]
    score: float
    """Relevance from 0 to 1, on the same scale for every query. It does not decide the order."""
    semantic: float | None
    lexical: float
    snippet: str
    highlights: list[tuple[int, int]]


class Hits(list[Hit]):
    """The results of a query, best first, and the ways in which the search fell short."""

    def __init__(self, results: list[Hit], degraded: list[str]) -> None:
        super().__init__(results)
        self.degraded = degraded

    @property
    def results(self) -> list[Hit]:
        return list(self)
