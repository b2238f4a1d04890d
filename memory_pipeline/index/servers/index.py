"""The `Index` whose writes go through the embedded one, and whose reads come from the servers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memory_pipeline.domain.lessons import LessonAnalysis
from memory_pipeline.domain.records import passage
from memory_pipeline.index import Filter, IndexSize, Passage, Vectors
from memory_pipeline.index.servers import pgvector_search
from memory_pipeline.index.servers.opensearch_index import search_document
from memory_pipeline.index.servers.postgres_client import Session
from memory_pipeline.index.servers.postgres_schema import PostgresIndex
from memory_pipeline.index.servers.replica import Replica
from memory_pipeline.index.sql_queries import SqlCatalog, SqlLessons
from memory_pipeline.index.sqlite.change_feed import record_of
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.log import LogEntry, Position

_COUNTS = {
    "passages are filed under other levels or tags than they have": """
        SELECT count(*) FROM passages AS p, LATERAL (
            SELECT jsonb_agg(jsonb_build_object('level', level, 'tags', tags::jsonb)) AS stated
            FROM occurrences AS o WHERE o.record = p.record AND o.title = p.title
        ) AS places WHERE NOT (labels @> stated AND stated @> labels)""",
    "terms are miscounted": """
        SELECT count(*) FROM vocabulary FULL JOIN (
            SELECT term, count(*) FROM passages,
            LATERAL (SELECT DISTINCT unnest(string_to_array(terms, ' ')) AS term) AS own
            GROUP BY term
        ) AS counted USING (term) WHERE coalesce(passages, 0) <> coalesce(count, 0)""",
    "passages have lost their vectors": """
        SELECT count(*) FROM passages LEFT JOIN vectors USING (key)
        WHERE embedding IS NULL AND NOT pending""",
}


def _postgres_problems(held: PostgresIndex) -> Iterator[str]:
    held.session.extend_timeout()
    for fault, statement in _COUNTS.items():
        if count := held.session.value(statement):
            yield f"{count} {fault} in PostgreSQL"
    is_indexed = held.model and held.model[1] <= pgvector_search.MAX_INDEXED_DIMENSIONS
    if is_indexed and held.session.value("SELECT to_regclass('nearest') IS NULL"):
        yield "the vectors in PostgreSQL have lost their HNSW index"


def _opensearch_problems(held: PostgresIndex, replica: Replica) -> Iterator[str]:
    """It is held to PostgreSQL, which parity holds to the log."""
    found = dict(replica.words(held).documents())
    rows = held.session.stream("SELECT id, terms, labels FROM passages")
    wrong = {
        id for id, terms, labels in rows if found.pop(id, None) != search_document(terms, labels)
    }
    with replica.source.reading() as local:
        written_meanwhile = local.changes.since(held.position, "passage")
    if records := sorted({*map(record_of, wrong.union(found).difference(written_meanwhile))}):
        yield f"{len(records)} records differ in OpenSearch ({', '.join(records[:5])})"


_PASSAGES = """
SELECT p.record, title, text, terms, embedding FROM passages AS p
LEFT JOIN texts ON texts.id = p.record
LEFT JOIN vectors ON vectors.key = p.key
"""


class ServerFinder:
    def __init__(
        self, replica: Replica, tables: Callable[[], AbstractContextManager[PostgresIndex]]
    ) -> None:
        self._replica, self._tables = replica, tables

    def nearest(self, vector: NDArray[np.float32], only: Filter, limit: int) -> list[Passage]:
        with self._tables() as held:
            best = _best(partial(pgvector_search.nearest, held.session, vector, only), limit)
            return _read(held.session, best, only)

    def matching(self, terms: Sequence[str], only: Filter, limit: int) -> list[Passage]:
        with self._tables() as held:
            words = self._replica.words(held)
            best = _best(partial(words.matching, terms, only), limit) if terms else []
            return _read(held.session, best, only)

    def frequencies(self, terms: Sequence[str], most: int | None = None) -> dict[str, int]:
        """From PostgreSQL, so that scores and floors mean the same while OpenSearch is away."""
        statement = "SELECT term, passages FROM vocabulary WHERE term = ANY(?) AND passages > 0"
        with self._tables() as held:
            found = dict(held.session.run(statement, list(terms)))
        counts = {term: found[term] for term in terms if term in found}
        return {term: count for term, count in counts.items() if most is None or count <= most}

    def passages(self) -> Iterator[Passage]:
        with self._tables() as held:
            yield from _passages(held.session.stream(_PASSAGES))


def _best(ranking: Callable[[int], list[str]], limit: int) -> list[str]:
    """The passages of the best records. One record may have many, so more may be needed."""
    count = limit + limit // 4
    while True:
        ids, records = ranking(count), set()
        for rank, id in enumerate(ids, 1):
            records.add(record_of(id))
            if len(records) == limit:
                return ids[:rank]
        if len(ids) < count:
            return ids
        count *= 4


def _read(session: Session, ids: list[str], only: Filter) -> list[Passage]:
    """OpenSearch may be ahead of this session, so what it found is filtered again."""
    statement = f"""{_PASSAGES} JOIN unnest(?2::text[]) WITH ORDINALITY AS listed (id, rank)
        ON listed.id = p.id WHERE {pgvector_search.FILTER_SQL} ORDER BY rank"""
    return list(
        _passages(
            session.run(statement, pgvector_search.filter_parameter(only), ids) if ids else []
        )
    )


def _passages(rows: Iterable[Any]) -> Iterator[Passage]:
    for record, title, text, terms, embedding in rows:
        vector = pgvector_search.little_endian(embedding) if embedding else None
        yield Passage(record, title, text or "", terms.split(), vector)


class _Link:
    """Reads in the view that is open, or else in one of their own."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._open: PostgresIndex | None = None

    @contextmanager
    def tables(self) -> Iterator[PostgresIndex]:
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
        with self._replica.source.writing() as local:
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

    def sign(self, version: int, readings: Mapping[str, LessonAnalysis]) -> None:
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

    def apply(self, entries: Iterable[LogEntry]) -> None:
        with self._link.writing() as local:
            local.apply(entries)

    def size(self) -> IndexSize:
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
            return pgvector_search.fetch(held.session, keys)

    def add_vectors(self, model: str, vectors: Vectors) -> None:
        with self._link.writing() as local:
            local.add_vectors(model, vectors)

    def problems(self) -> list[str]:
        with self._link.tables() as held:
            return [
                *self.lessons.problems(),
                *_postgres_problems(held),
                *_opensearch_problems(held, self._replica),
            ]

    def close(self) -> None:
        """The connections belong to the process."""
