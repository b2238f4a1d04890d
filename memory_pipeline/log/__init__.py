"""Storage ports: `EventLog`, a hash-chained event stream, and `BlobStore`, for large content."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, NamedTuple, Protocol


class Position(NamedTuple):
    """A point in a log: an event's sequence number, and the hash of the chain up to it."""

    seq: int
    chain: str


START = Position(0, "")


class LogEntry(NamedTuple):
    """One stored event, with its sequence number and its hashes."""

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
    """An append-only stream of events, each chained to the previous one by a hash."""

    def lock(self) -> AbstractContextManager[None]:
        """Take the reentrant writer lock, so that a read and an append can be one step."""

    def head(self) -> Position:
        """Return the durable end of the log. Wait for writers, and set any torn write aside."""

    def peek(self) -> Position | None:
        """Return the end of the log without locking, or `None` during an unfinished write."""

    def append(self, events: Sequence[tuple[str, bytes]]) -> list[LogEntry]:
        """Store a batch of (type, JSON data) atomically, and return once it is on the disk."""

    def read(self, after: Position = START, until: Position | None = None) -> Iterator[LogEntry]:
        """Yield the verified entries of complete batches. Raise `StoreError` on corruption."""


class BlobStore(Protocol):
    """Write-once storage for content that events refer to."""

    def put(self, name: str, content: bytes | IO[bytes]) -> str:
        """Store content durably under a new reference, and return that reference.

        `name` is a relative path that describes the content. The reference starts with it.
        """

    def open(self, reference: str) -> AbstractContextManager[IO[bytes]]:
        """Open a blob for reading. Raise `StoreError` if it is missing or corrupt."""
