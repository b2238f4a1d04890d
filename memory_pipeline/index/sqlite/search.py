"""Search in the embedded index: BM25 through FTS5, and nearest vectors by a scan of int8 blocks.

Quantized blocks let a scan read few rows and a quarter of the bytes. Passage `n` has slot `n % 256`
of block `n // 256`: a float32 scale, then one byte for each dimension. A scale of zero marks an
empty slot.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from memory_pipeline.index import Filter, Passage
from memory_pipeline.index.sql_queries import as_json
from memory_pipeline.index.sqlite.database import Database
from memory_pipeline.system.progress import batched

if TYPE_CHECKING:  # numpy is imported on use, so that look-ups and lexical queries skip it.
    import numpy as np
    from numpy.typing import NDArray

SLOTS = 256
_FIRST_BATCH = 400

_PASSAGES = """
SELECT p.id, p.record, p.title, texts.text, lexicon.terms, vectors.vector FROM {source}
LEFT JOIN texts ON texts.id = p.record
LEFT JOIN lexicon ON lexicon.rowid = p.id
LEFT JOIN vectors ON vectors.key = p.key AND NOT p.pending
WHERE {condition}
"""
_LISTED = "json_each(?1) AS listed CROSS JOIN passages AS p ON p.id = listed.value"
_ADMITTED = """EXISTS (
    SELECT 1 FROM occurrences AS o
    WHERE o.record = p.record AND o.title = p.title
    AND o.level IN (SELECT value FROM json_each(?2))
    AND NOT EXISTS (
        SELECT 1 FROM json_each(?3) WHERE value NOT IN (SELECT value FROM json_each(o.tags))
    )
)"""
_MAX_CACHED_PASSAGES = 2048


class SqliteFinder:
    """The `Finder` for SQLite. It caches the passages that it reads, until the next write."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[int, Passage] = {}
        self._cache_key: object = None

    def nearest(self, vector: NDArray[np.float32], only: Filter, limit: int) -> list[Passage]:
        return self._best(rank_by_vector(self._database, vector), only, limit)

    def matching(self, terms: Sequence[str], only: Filter, limit: int) -> list[Passage]:
        if not terms:
            return []
        any_term = " OR ".join(map(_quoted, terms))
        statement = "SELECT rowid FROM lexicon WHERE lexicon MATCH ? ORDER BY bm25(lexicon), rowid"
        return self._best((id for (id,) in self._database.stream(statement, any_term)), only, limit)

    def frequencies(self, terms: Sequence[str], max_count: int | None = None) -> dict[str, int]:
        if max_count is None:
            statement = "SELECT term, doc FROM json_each(?) CROSS JOIN vocabulary ON term = value"
            return dict(self._database.run(statement, as_json(terms)))
        # FTS5's vocabulary table visits all of a term's passages. This query stops at the limit.
        statement = "SELECT count(*) FROM (SELECT 1 FROM lexicon WHERE lexicon MATCH ? LIMIT ?)"
        counts = {
            term: self._database.value(statement, _quoted(term), max_count + 1) for term in terms
        }
        return {term: count for term, count in counts.items() if 0 < count <= max_count}

    def passages(self) -> Iterator[Passage]:
        return (passage for _, passage in self._read("passages AS p", "true"))

    def _best(self, ranking: Iterable[int], only: Filter, limit: int) -> list[Passage]:
        """Return the ranked passages that pass a filter, stopping at `limit` distinct records."""
        self._expire_cache(only)
        chosen: list[Passage] = []
        records: set[str] = set()
        for batch in batched(ranking, limit):
            for passage in self._admitted(batch, only):
                chosen.append(passage)
                records.add(passage.record)
                if len(records) == limit:
                    return chosen
        return chosen

    def _expire_cache(self, only: Filter) -> None:
        now = (self._database.version(), only)
        if now != self._cache_key or len(self._cache) > _MAX_CACHED_PASSAGES:
            self._cache, self._cache_key = {}, now

    def _admitted(self, ids: list[int], only: Filter) -> list[Passage]:
        cache = self._cache
        if new := [id for id in ids if id not in cache]:
            cache.update(self._read(_LISTED, _ADMITTED, *map(as_json, (new, *only))))
        return [cache[id] for id in ids if id in cache]

    def _read(self, source: str, condition: str, *values: str) -> Iterator[tuple[int, Passage]]:
        rows = self._database.stream(_PASSAGES.format(source=source, condition=condition), *values)
        for id, record, title, text, terms, vector in rows:
            yield id, Passage(record, title, text or "", (terms or "").split(), vector)


def rank_by_vector(database: Database, query: NDArray[np.float32]) -> Iterator[int]:
    """Return the row ids of all embedded passages, nearest to the query first."""
    import numpy as np

    layout = np.dtype([("scale", "<f4"), ("values", "i1", len(query))])
    values = np.empty((SLOTS, len(query)), np.float32)
    numbers, scales, products = [], [], []
    for number, block in database.stream("SELECT number, slots FROM blocks"):
        slots = np.frombuffer(block, layout)
        values[:] = slots["values"]
        numbers.append(number)
        scales.append(slots["scale"].copy())
        products.append(np.vecdot(values, query))  # `@` would start BLAS's threads.
    if not numbers:
        return iter(())
    passages = np.add.outer(np.array(numbers) * SLOTS, np.arange(SLOTS))
    used = np.array(scales) != 0
    return _sorted_by_score(passages[used], np.multiply(products, scales)[used])


def quantize(vector: bytes) -> bytes:
    """Quantize a float32 vector to bytes: a float32 scale, then one int8 for each dimension."""
    import numpy as np

    values = np.frombuffer(vector, "<f4")
    scale = np.abs(values).max() / np.float32(127)
    with np.errstate(invalid="ignore"):  # The parity check reports a damaged vector.
        steps = np.rint(values / scale).astype("i1")
    return bytes(scale.astype("<f4").tobytes() + steps.tobytes())


def store_quantized(database: Database, passage: int, vector: bytes) -> None:
    slot = quantize(vector)
    number, place = divmod(passage, SLOTS)
    if not database.run("SELECT 1 FROM blocks WHERE number = ?", number):
        database.run("INSERT INTO blocks VALUES (?, zeroblob(?))", number, SLOTS * len(slot))
    database.patch_block(number, place * len(slot), slot)


def clear_quantized(database: Database, passage: int) -> None:
    number, place = divmod(passage, SLOTS)
    size = database.value("SELECT length(slots) FROM blocks WHERE number = ?", number) // SLOTS
    database.patch_block(number, place * size, bytes(size))


def count_wrong_slots(database: Database) -> int:
    """Count the stored int8 vectors that do not match the float32 vectors they come from."""
    wrong = 0
    numbers = f"SELECT number FROM blocks UNION SELECT id / {SLOTS} FROM passages WHERE NOT pending"
    for (number,) in database.run(numbers):
        block = database.value("SELECT slots FROM blocks WHERE number = ?", number) or b""
        size = len(block) // SLOTS
        rows = database.run(
            f"""SELECT id % {SLOTS}, vector FROM passages JOIN vectors USING (key)
            WHERE id BETWEEN ? AND ? AND NOT pending""",
            number * SLOTS,
            (number + 1) * SLOTS - 1,
        )
        expected = {place: quantize(vector) for place, vector in rows}
        for place in range(SLOTS):
            wrong += block[place * size : (place + 1) * size] != expected.get(place, bytes(size))
    return wrong


def _sorted_by_score(passages: NDArray[np.int64], scores: NDArray[np.float32]) -> Iterator[int]:
    """Yield passages best first. The tail is sorted only if a search reads that far."""
    import numpy as np

    first = min(_FIRST_BATCH, len(scores))
    is_near = scores >= (np.partition(scores, -first)[-first] if first else 0)
    for part in (is_near, ~is_near):
        yield from passages[part][np.argsort(-scores[part], kind="stable")].tolist()


def _quoted(term: str) -> str:
    return '"' + term.replace('"', '""') + '"'
