"""One project's log and index, kept in step. This is where the ports are wired."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from memory_pipeline.access import Caller, owner
from memory_pipeline.embedding import Embedder
from memory_pipeline.errors import StoreError, disk_faults
from memory_pipeline.index import Index
from memory_pipeline.index.sqlite.folder import IndexFolder, index_in_memory
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.locations import known_projects
from memory_pipeline.log import START
from memory_pipeline.log.segments import ForeignPositionError
from memory_pipeline.log.stream import FileLog
from memory_pipeline.progress import batched
from memory_pipeline.records.events import Event, encode_event
from memory_pipeline.records.text import stored_path
from memory_pipeline.settings import Settings

if TYPE_CHECKING:
    from memory_pipeline.snapshots.snapshot import Snapshot

_EVENTS_A_TRANSACTION = 5000


class Store:
    """May be shared between threads. Nothing is created on disk until something is written."""

    def __init__(self, home: Path, project: str, settings: Settings, embedder: Embedder) -> None:
        self.home, self.project, self.settings, self.embedder = home, project, settings, embedder
        self.log = FileLog(self.folder("log") / "learn")
        self.indexes = IndexFolder(self.folder("index"))
        self.caller = owner()
        self._idle: list[SqliteIndex] = []

    def used_by(self, caller: Caller) -> Store:
        """The same log and connections, with another author and that author's rights."""
        view = copy(self)
        view.caller = caller
        return view

    def projects(self) -> list[str]:
        """Those of the home that the caller may know of."""
        return [name for name in known_projects(self.home) if self.caller.may("read", name)]

    def folder(self, kind: str) -> Path:
        return self.home / kind / stored_path(self.project)

    def snapshot(self) -> Snapshot:
        """The latest snapshot of the `learn` stream, whose files may or may not exist."""
        from memory_pipeline.snapshots.snapshot import Snapshot

        return Snapshot(self.folder("snapshots") / "learn")

    def is_empty(self) -> bool:
        return self.log.peek() == START and self.indexes.live_path() is None

    @contextmanager
    def reading(self, *, touch: bool = True) -> Iterator[Index]:
        """The index at one moment, with every write that was acknowledged before the call.

        Without `touch`, an index that is behind is left so, and the log is folded in memory.
        """
        with disk_faults():
            with self._borrowed() as index:
                if index and index.position() == self.log.peek():
                    with index.view():
                        yield index
                    return
            if touch and not self.is_empty():
                with self.log.lock():
                    index = self._caught_up()
                with self._lent(index), index.view():
                    yield index
            else:
                with closing(index_in_memory()) as index:
                    index.apply(self.log.read())
                    yield index

    @contextmanager
    def writing(self) -> Iterator[Index]:
        """The index at the end of the log, where it stays: other writers wait."""
        with disk_faults(), self.log.lock(), self._lent(self._caught_up()) as index:
            yield index

    def commit(self, index: Index, events: Sequence[Event]) -> None:
        """Within `writing`, make events durable and then searchable."""
        if not events:
            return
        self.caller.require("write", self.project)
        entries = self.log.append([encode_event(event, self.caller.name) for event in events])
        try:
            index.apply(entries)
        except StoreError as error:
            raise StoreError(f"{error}\nThe write is in the log, and is not lost.") from error

    def catch_up(self, index: Index) -> None:
        entries = self.log.read(index.position(), self.log.head())
        try:
            for batch in batched(entries, _EVENTS_A_TRANSACTION):
                index.apply(batch)
        except ForeignPositionError as error:
            raise ForeignPositionError(
                f"The index does not belong to the log. {error}\nRestore the log, or accept it "
                f"as it is with `mem rebuild --project {self.project}`."
            ) from error

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _caught_up(self) -> SqliteIndex:
        """Under the log's lock: the live index, made anew if there is none."""
        index = self._take()
        is_new = index is None
        index = index or self.indexes.create_live()
        try:
            self.catch_up(index)
            if is_new and index.size().pending:
                for vectors in self.snapshot().read_vectors(self.embedder.name):
                    index.add_vectors(self.embedder.name, vectors)
        except BaseException:
            index.close()
            raise
        return index

    def _take(self) -> SqliteIndex | None:
        """An open connection to the live index. One to an index that was swapped out is closed."""
        live = self.indexes.live_path()
        with suppress(IndexError):
            while (index := self._idle.pop()).path != live:
                index.close()
            return index
        return self.indexes.open_live()

    @contextmanager
    def _borrowed(self) -> Iterator[SqliteIndex | None]:
        if index := self._take():
            with self._lent(index):
                yield index
        else:
            yield None

    @contextmanager
    def _lent(self, index: SqliteIndex) -> Iterator[SqliteIndex]:
        try:
            yield index
        finally:
            self._idle.append(index)
