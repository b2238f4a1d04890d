"""Candidates for a search: by meaning from pgvector, and by terms from OpenSearch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memory_pipeline.index import Filter, Passage
from memory_pipeline.index.servers import vectors
from memory_pipeline.index.servers.replica import Replica
from memory_pipeline.index.servers.session import Session
from memory_pipeline.index.servers.tables import Tables
from memory_pipeline.index.sqlite.changes import record_of

_PASSAGES = """
SELECT p.record, title, text, terms, embedding FROM passages AS p
LEFT JOIN texts ON texts.id = p.record
LEFT JOIN vectors ON vectors.key = p.key
"""


class ServerFinder:
    def __init__(
        self, replica: Replica, tables: Callable[[], AbstractContextManager[Tables]]
    ) -> None:
        self._replica, self._tables = replica, tables

    def nearest(self, vector: NDArray[np.float32], only: Filter, limit: int) -> list[Passage]:
        with self._tables() as held:
            best = _best(partial(vectors.nearest, held.session, vector, only), limit)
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
        ON listed.id = p.id WHERE {vectors.ADMITTED} ORDER BY rank"""
    return list(_passages(session.run(statement, vectors.labels_of(only), ids) if ids else []))


def _passages(rows: Iterable[Any]) -> Iterator[Passage]:
    for record, title, text, terms, embedding in rows:
        vector = vectors.little_endian(embedding) if embedding else None
        yield Passage(record, title, text or "", terms.split(), vector)
