"""Two ports: `EventLog`, a chained stream of events, and `BlobStore`, for what they point to."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, Protocol

from memory_pipeline.log.hash_chain import START, LogEntry, Position

__all__ = ["START", "BlobStore", "EventLog", "LogEntry", "Position"]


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
