"""The `EventLog` port: an append-only stream of events, each chained to the one before."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from memory_pipeline.log.line import START, Entry, Position

__all__ = ["START", "Entry", "EventLog", "Position"]


class EventLog(Protocol):
    def lock(self) -> AbstractContextManager[None]:
        """Keep other writers out, so that a decision and its append are one step. Reentrant."""

    def head(self) -> Position:
        """The durable end of the log. Waits for writers, and sets an unfinished write aside."""

    def peek(self) -> Position | None:
        """The end of the log, without waiting or writing; `None` while a write is unfinished."""

    def append(self, events: Sequence[tuple[str, bytes]]) -> list[Entry]:
        """Store a batch of (type, JSON data), all or nothing. Returns once it is on the disk."""

    def read(self, after: Position = START, until: Position | None = None) -> Iterator[Entry]:
        """The entries of finished batches, checked. Raises `StoreError` at any damage."""
