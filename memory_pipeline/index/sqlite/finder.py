"""Candidates for a search, by meaning and by terms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from memory_pipeline.index import Filter, Passage
from memory_pipeline.index.sqlite import blocks
from memory_pipeline.index.sqlite.database import Database, as_json
from memory_pipeline.progress import batched

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_PASSAGES = """
SELECT p.record, p.title, texts.text, lexicon.terms, vectors.vector FROM {source}
LEFT JOIN texts ON texts.id = p.record
LEFT JOIN lexicon ON lexicon.rowid = p.id
LEFT JOIN vectors ON vectors.key = p.key AND NOT p.pending
"""
_LISTED = "json_each(?1) AS listed CROSS JOIN passages AS p ON p.id = listed.value"
_ADMITTED = f"""
SELECT p.id, p.record FROM {_LISTED} WHERE EXISTS (
    SELECT 1 FROM occurrences AS o
    WHERE o.record = p.record AND o.title = p.title
    AND o.level IN (SELECT value FROM json_each(?2))
    AND NOT EXISTS (
        SELECT 1 FROM json_each(?3) WHERE value NOT IN (SELECT value FROM json_each(o.tags))
    )
) ORDER BY listed.key
"""


class SqliteFinder:
    def __init__(self, database: Database) -> None:
        self._database = database

    def nearest(self, vector: NDArray[np.float32], only: Filter, limit: int) -> list[Passage]:
        return self._best(map(int, blocks.ranking(self._database, vector)), only, limit)

    def matching(self, terms: Sequence[str], only: Filter, limit: int) -> list[Passage]:
        if not terms:
            return []
        any_term = " OR ".join('"' + term.replace('"', '""') + '"' for term in terms)
        statement = "SELECT rowid FROM lexicon WHERE lexicon MATCH ? ORDER BY bm25(lexicon), rowid"
        return self._best((id for (id,) in self._database.stream(statement, any_term)), only, limit)

    def frequencies(self, terms: Sequence[str]) -> dict[str, int]:
        statement = "SELECT term, doc FROM json_each(?) CROSS JOIN vocabulary ON term = value"
        return dict(self._database.run(statement, as_json(terms)))

    def passages(self) -> Iterator[Passage]:
        return self._read("passages AS p")

    def _best(self, ranking: Iterable[int], only: Filter, limit: int) -> list[Passage]:
        """Go down a whole ranking until enough records pass, so that no filter can starve it."""
        chosen: list[int] = []
        records: set[str] = set()
        for batch in batched(ranking, limit):
            admitted = self._database.run(_ADMITTED, *map(as_json, (batch, only.levels, only.tags)))
            for id, record in admitted:
                if len(records) < limit:
                    chosen.append(id)
                    records.add(record)
            if len(records) == limit:
                break
        return list(self._read(_LISTED, as_json(chosen)))

    def _read(self, source: str, *values: object) -> Iterator[Passage]:
        rows = self._database.stream(_PASSAGES.format(source=source), *values)
        for record, title, text, terms, vector in rows:
            yield Passage(record, title, text or "", (terms or "").split(), vector)
