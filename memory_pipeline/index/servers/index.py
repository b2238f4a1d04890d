"""The `Index` whose writes go through the embedded one, and whose reads come from the servers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from memory_pipeline.domain.knowledge import passage
from memory_pipeline.domain.lessons import Reading
from memory_pipeline.index import Size, Vectors
from memory_pipeline.index.servers import damage, vectors
from memory_pipeline.index.servers.finder import ServerFinder
from memory_pipeline.index.servers.replica import Replica
from memory_pipeline.index.servers.tables import Tables
from memory_pipeline.index.sql.catalog import SqlCatalog
from memory_pipeline.index.sql.lessons import SqlLessons
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.log import Entry, Position


class _Link:
    """Reads in the view that is open, or else in one of their own."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._open: Tables | None = None

    @contextmanager
    def tables(self) -> Iterator[Tables]:
        if self._open:
            yield self._open
            return
        try:
            with self._replica.tables() as self._open:
                yield self._open
        finally:
            self._open = None

    @contextmanager
    def writing(self) -> Iterator[SqliteIndex]:
        with self._replica.original.writing() as local:
            yield local
        self._replica.update()

    def run(self, statement: str, *values: object) -> list[Any]:
        with self.tables() as held:
            return held.session.run(statement, *values)

    def value(self, statement: str, *values: object) -> Any:
        with self.tables() as held:
            return held.session.value(statement, *values)

    def stream(self, statement: str, *values: object) -> Iterator[Any]:
        with self.tables() as held:
            yield from held.session.stream(statement, *values)


class ServerLessons(SqlLessons):
    def __init__(self, link: _Link) -> None:
        super().__init__(link)
        self._link = link

    def sign(self, version: int, readings: Mapping[str, Reading]) -> None:
        with self._link.writing() as local:
            local.lessons.sign(version, readings)


class ServerIndex:
    """For one thread. It holds a connection only within a view."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._link = replica, _Link(replica)
        self.catalog = SqlCatalog(self._link)
        self.finder = ServerFinder(replica, self._link.tables)
        self.lessons = ServerLessons(self._link)

    def view(self) -> AbstractContextManager[Any]:
        return self._link.tables()

    def position(self) -> Position:
        with self._link.tables() as held:
            return held.position

    def apply(self, entries: Iterable[Entry]) -> None:
        with self._link.writing() as local:
            local.apply(entries)

    def size(self) -> Size:
        with self._link.tables() as held:
            return held.size

    def model(self) -> tuple[str, int] | None:
        with self._link.tables() as held:
            return held.model

    def pending(self, limit: int) -> dict[str, str]:
        rows = self._link.run(
            """SELECT key, title, text FROM passages JOIN texts ON texts.id = record WHERE pending
            ORDER BY (SELECT max(rowid) FROM history WHERE record = texts.id) DESC LIMIT ?""",
            limit,
        )
        return {key: passage(title, text) for key, title, text in rows}

    def vectors(self, keys: Sequence[str]) -> dict[str, bytes]:
        with self._link.tables() as held:
            return vectors.fetch(held.session, keys)

    def add_vectors(self, model: str, vectors: Vectors) -> None:
        with self._link.writing() as local:
            local.add_vectors(model, vectors)

    def problems(self) -> list[str]:
        with self._link.tables() as held:
            return [
                *self.lessons.problems(),
                *damage.in_postgres(held),
                *damage.in_opensearch(held, self._replica),
            ]

    def close(self) -> None:
        """The connections belong to the process."""
