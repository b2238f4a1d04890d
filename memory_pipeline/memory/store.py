"""One project's log and index, kept in step. This is where the ports are wired."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from memory_pipeline.config.locations import home_owner, known_projects
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import (
    DiskError,
    ServiceError,
    StoreError,
    disk_faults,
    first_line,
)
from memory_pipeline.domain.events import Event, encode_event
from memory_pipeline.embedding import Embedder
from memory_pipeline.index import Index
from memory_pipeline.index.sqlite.folder import IndexFolder, index_in_memory
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.log import START
from memory_pipeline.log.file_log import FileLog
from memory_pipeline.log.segments import ForeignPositionError
from memory_pipeline.system.progress import batched
from memory_pipeline.system.text import stored_path

if TYPE_CHECKING:
    from memory_pipeline.index.servers.replica import Replica
    from memory_pipeline.snapshots.snapshot import Snapshot

_EVENTS_A_TRANSACTION = 5000


class Store:
    """May be shared between threads. Nothing is created on disk until something is written.

    There is always an embedded index, which writers decide by and hooks read. If the settings name
    servers, those hold a copy of it, and answer the questions.
    """

    def __init__(self, home: Path, project: str, settings: Settings, embedder: Embedder) -> None:
        self.home, self.project, self.settings, self.embedder = home, project, settings, embedder
        settings.uses_servers()  # Half a choice is refused before anything is done.
        self.log = FileLog(self.folder("log") / "learn")
        self.indexes = IndexFolder(self.folder("index"))
        self.caller = home_owner()
        self._idle: list[SqliteIndex] = []

    def used_by(self, caller: Caller) -> Store:
        """The same log and connections, with another author and that author's rights."""
        view = copy(self)
        view.caller = caller
        return view

    def neighbour(self, project: str) -> Store:
        """Another project's store in the same home, for the caller to close."""
        return Store(self.home, project, self.settings, self.embedder).embedded()

    def embedded(self) -> Store:
        """The same store, leaving the servers alone. They catch up when they are next used."""
        view = copy(self)
        view.settings = replace(self.settings, postgres_url="", opensearch_url="")
        return view

    def replica(self, *, draft: bool = False) -> Replica | None:
        """The servers' copy of the live index or of the draft, if the settings name servers."""
        if not self.settings.uses_servers():
            return None
        from memory_pipeline.index.servers.replica import Replica, ReplicaSource, connect_servers

        local, opened = self.embedded(), lambda: closing(self.indexes.open_draft())
        original = ReplicaSource(
            self.project,
            self.folder("index"),
            reading=opened if draft else local.reading,
            writing=opened if draft else local.writing,
            origin_of=lambda project: _learn_log(self.home, project).origin(),
        )
        return Replica(connect_servers(self.settings), original, "draft" if draft else "live")

    def projects(self) -> list[str]:
        """Those of the home that the caller may know of."""
        return [name for name in known_projects(self.home) if self.caller.may("read", name)]

    def served_projects(self) -> list[str]:
        """Return the servers' projects. After a restore, the home may have no log of some."""
        with suppress(ServiceError):
            if replica := self.replica():
                return [name for name in replica.projects() if self.caller.may("read", name)]
        return []

    def registry(self, *, for_reading: bool = False) -> ProjectRegistry:
        return ProjectRegistry(self.home, for_reading=for_reading)

    def folder(self, kind: str) -> Path:
        return self.home / kind / stored_path(self.project)

    def snapshot(self) -> Snapshot:
        """The latest snapshot of the `learn` stream, whose files may or may not exist."""
        from memory_pipeline.snapshots.snapshot import Snapshot

        return Snapshot(self.folder("snapshots") / "learn")

    def is_empty(self) -> bool:
        return self.log.peek() == START and self.indexes.live_path() is None

    @contextmanager
    def answering(self) -> Iterator[Index]:
        """`reading`, for a question: from the servers, if the settings name any."""
        with disk_faults():
            if (replica := self.replica()) and not self.is_empty():
                from memory_pipeline.index.servers.index import ServerIndex

                with (served := ServerIndex(replica)).view():
                    yield served
                return
            self.require_own_servers()
        with self.reading() as index:
            yield index

    @contextmanager
    def reading(self, *, touch: bool = True) -> Iterator[SqliteIndex]:
        """The embedded index at one moment, with every write that was acknowledged before.

        Without `touch`, an index that is behind is left so, and the log is folded in memory.
        """
        with disk_faults(), ExitStack() as opened:
            try:
                index = opened.enter_context(self._current(touch=touch))
            except (DiskError, OSError):
                index = opened.enter_context(self.without_writing())
            with index.view():
                yield index

    @contextmanager
    def without_writing(self, *, in_memory: bool = False) -> Iterator[SqliteIndex]:
        """The index at the end of the log, for a disk that is full or read-only.

        One that is behind is copied into memory, and catches up there.
        """
        index = self.indexes.open_read_only()
        if index and (in_memory or index.position() != self.log.peek()):
            with closing(index) as stored:
                index = SqliteIndex(stored.database.copy_in_memory())
        with closing(index or index_in_memory()) as index:
            if index.path is None:
                index.apply(self.log.read(index.position()))
                self._restore_vectors(index)
            yield index

    @contextmanager
    def writing(self) -> Iterator[SqliteIndex]:
        """The index at the end of the log, where it stays: other writers wait."""
        with disk_faults():
            if replica := self.replica():
                with suppress(ServiceError):
                    replica.require_same_log()
            with self.log.lock(), self._lent(self._caught_up()) as index:
                yield index
        self.sync_servers()

    def sync_servers(self) -> list[str]:
        """Bring the servers up to date. A fault of theirs fails no write, and is returned."""
        try:
            with disk_faults():
                if (replica := self.replica()) and self.log.peek() != START:
                    replica.update()
        except (ServiceError, StoreError) as error:
            return [" ".join(f"{error} The log has every write, and nothing is lost.".split())]
        return []

    def require_own_servers(self) -> None:
        """Refuse the servers of another home, as far as they can be asked."""
        if replica := self.replica():
            with suppress(ServiceError):
                replica.require_same_home()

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
        try:
            entries = self.log.read(index.position(), self.log.head())
            for batch in batched(entries, _EVENTS_A_TRANSACTION):
                index.apply(batch)
        except ForeignPositionError as error:
            raise ForeignPositionError(
                f"The index does not belong to the log. {first_line(error)}.\nRestore the log. To "
                "accept it as it is, keep a copy of the home and run "
                f"`mem rebuild --project {self.project}`."
            ) from error

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _current(self, *, touch: bool) -> Iterator[SqliteIndex]:
        with self._borrowed() as index:
            if index and index.position() == self.log.peek():
                yield index
                return
        if touch and not self.is_empty():
            with self.log.lock():
                index = self._caught_up()
            with self._lent(index):
                yield index
        else:
            with closing(index_in_memory()) as index:
                index.apply(self.log.read())
                yield index

    def _restore_vectors(self, index: Index) -> None:
        if index.size().pending:
            for vectors in self.snapshot().read_vectors(self.embedder.name):
                index.add_vectors(self.embedder.name, vectors)

    def _caught_up(self) -> SqliteIndex:
        """Under the log's lock: the live index, made anew if there is none."""
        index = self._take()
        is_new = index is None
        index = index or self.indexes.create_live()
        try:
            self.catch_up(index)
            if is_new:
                self._restore_vectors(index)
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


def _learn_log(home: Path, project: str) -> FileLog:
    return FileLog(home / "log" / stored_path(project) / "learn")
