"""The `Index` port: a searchable fold of one project's `learn` stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from memory_pipeline.domain.errors import ServiceError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from memory_pipeline.domain.fold import Record
    from memory_pipeline.domain.lesson_confidence import SignedLesson, Standing
    from memory_pipeline.domain.lessons import Kind, LessonAnalysis
    from memory_pipeline.domain.records import Document, Hidden, Level, Occurrence, Root
    from memory_pipeline.domain.signature_rules import Rule
    from memory_pipeline.log import LogEntry, Position

Vectors = Mapping[str, bytes]
"""Little-endian float32 vectors, by the SHA-256 of the passage that was embedded."""


class LexicalSearchError(ServiceError):
    """The server that matches terms is away. The rest of the index still answers."""


class Filter(NamedTuple):
    """Admits an occurrence that has one of the levels and all of the tags."""

    levels: tuple[Level, ...]
    tags: tuple[str, ...] = ()

    def admits(self, occurrence: Occurrence) -> bool:
        return occurrence.level in self.levels and set(self.tags) <= set(occurrence.tags)


class Passage(NamedTuple):
    """What is searched: a live record under one of its titles."""

    record: str
    title: str
    text: str
    terms: list[str]
    vector: bytes | None


class IndexSize(NamedTuple):
    passages: int
    terms: int
    pending: int
    """How many passages have no vector yet."""


class StoredRecord(NamedTuple):
    """A text that the log has held at some time."""

    text: str
    hidden: Hidden | None
    occurrences: list[Occurrence]

    @property
    def state(self) -> Literal["live"] | Hidden:
        return self.hidden or ("live" if self.occurrences else "superseded")


class HistoryRow(NamedTuple):
    """One step in a record's history. `detail` is a source, or the id of a successor."""

    seq: int
    time: str
    event: str
    detail: str
    author: str


class Catalog(Protocol):
    """Look-ups by name."""

    def record(self, id: str) -> StoredRecord | None: ...

    def hidden(self, id: str) -> Hidden | None:
        """Why a record or a long note is out of search, if it is."""

    def has_text(self, id: str) -> bool: ...

    def live_records(self) -> Iterator[Record]: ...

    def count_live_records(self) -> int: ...

    def resolve(self, prefix: str) -> dict[str, list[str]]:
        """A few texts and notes whose SHA-256 starts so, each with the records that it covers."""

    def history(self, id: str) -> list[HistoryRow]: ...

    def document(self, key: str) -> Document | None: ...

    def documents(self) -> Iterator[Document]: ...

    def files_within(self, key: str, path: str) -> set[str]:
        """The keys of the files at or below either this key or this path."""

    def roots(self) -> list[Root]: ...


class Finder(Protocol):
    """The two legs of a search. Each gives the passages of its best `limit` records."""

    def nearest(self, vector: NDArray[np.float32], only: Filter, limit: int) -> list[Passage]: ...

    def matching(self, terms: Sequence[str], only: Filter, limit: int) -> list[Passage]: ...

    def frequencies(self, terms: Sequence[str], most: int | None = None) -> dict[str, int]:
        """In how many passages each term occurs. Those in none, or in over `most`, are left out."""

    def passages(self) -> Iterator[Passage]: ...


class Lessons(Protocol):
    """Lessons by their causes. An index is told the causes, and which version found them."""

    def rules(self) -> tuple[Rule, ...]:
        """The project's own. A change to them makes every lesson unsigned."""

    def unsigned(self, version: int, limit: int) -> list[Standing]: ...

    def sign(self, version: int, readings: Mapping[str, LessonAnalysis]) -> None:
        """Set the causes and the gradings of lessons, by their ids."""

    def get(self, id: str) -> SignedLesson | None:
        """A lesson, also if it is retired or forgotten."""

    def all(self) -> Iterator[SignedLesson]:
        """Every lesson, also those that are retired or forgotten, oldest first."""

    def live(self, tool: str | None = None) -> list[SignedLesson]:
        """The lessons in use, or those of one tool, newest first."""

    def of_kinds(self, kinds: Sequence[Kind], *, hidden: bool = False) -> list[SignedLesson]:
        """The live lessons, or all, that are of these kinds, newest first."""

    def with_cause_keys(self, keys: Sequence[str], *, hidden: bool = False) -> list[SignedLesson]:
        """The live lessons, or all, whose causes each have one of these keys, newest first."""

    def in_families(self, families: Sequence[str], limit: int) -> list[SignedLesson]:
        """The newest live lessons with a cause of one of these families."""


class Index(Protocol):
    """Writers hold the log's lock. Readers need none."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def finder(self) -> Finder: ...

    @property
    def lessons(self) -> Lessons: ...

    def view(self) -> AbstractContextManager[None]:
        """Within this, reads see one moment, whatever is written meanwhile."""

    def position(self) -> Position:
        """How much of which log has been applied."""

    def apply(self, entries: Iterable[LogEntry]) -> None:
        """Fold the next entries in, all or none. Their text is searchable at once."""

    def size(self) -> IndexSize: ...

    def model(self) -> tuple[str, int] | None:
        """The name and dimension of the model that made the vectors, once there are any."""

    def pending(self, limit: int) -> dict[str, str]:
        """Passages without a vector, newest first, by their SHA-256."""

    def vectors(self, keys: Sequence[str]) -> dict[str, bytes]: ...

    def add_vectors(self, model: str, vectors: Vectors) -> None:
        """Raises `StoreError` rather than mix two models."""

    def problems(self) -> list[str]:
        """Damage to the index's own structures, which a comparison of records would not show."""

    def close(self) -> None: ...
