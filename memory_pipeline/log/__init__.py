"""Two ports: `EventLog`, a chained stream of events, and `BlobStore`, for what they point to."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, NamedTuple, Protocol


class Position(NamedTuple):
    """A point in one particular log: no other history has the same chain."""

    seq: int
    chain: str


START = Position(0, "")


class LogEntry(NamedTuple):
    seq: int
    time: str
    type: str
    left: int
    """How many lines of the same batch follow. A batch counts only once its last line is there."""
    digest: str
    chain: str
    salt: str
    data: bytes
    amended: str = ""

    @property
    def position(self) -> Position:
        return Position(self.seq, self.chain)


class EventLog(Protocol):
    def lock(self) -> AbstractContextManager[None]:
        """Keep other writers out, so that a decision and its append are one step. Reentrant."""

    def head(self) -> Position:
        """The durable end of the log. Waits for writers, and sets an unfinished write aside."""

    def peek(self) -> Position | None:
        """The end of the log, without waiting or writing; `None` while a write is unfinished."""

    def append(self, events: Sequence[tuple[str, bytes]]) -> list[LogEntry]:
        """Store a batch of (type, JSON data), all or nothing. Returns once it is on the disk."""

    def read(self, after: Position = START, until: Position | None = None) -> Iterator[LogEntry]:
        """The entries of finished batches, checked. Raises `StoreError` at any damage."""


class BlobStore(Protocol):
    def put(self, name: str, content: bytes | IO[bytes]) -> str:
        """Store content durably, and never over other content. Returns a reference to it.

        The name is a relative path that says what the content is, and the reference starts with it.
        """

    def open(self, reference: str) -> AbstractContextManager[IO[bytes]]:
        """Read the exact content. Raises `StoreError` if it is missing or damaged."""
