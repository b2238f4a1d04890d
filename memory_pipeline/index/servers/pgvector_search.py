"""Vector storage and search in pgvector: stored exactly, with an HNSW index at half precision."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from pgvector import Vector

from memory_pipeline.index import Filter
from memory_pipeline.index.servers.postgres_client import Session

MAX_INDEXED_DIMENSIONS = 4000
"""pgvector's limit for an HNSW index. Longer vectors always get an exact scan."""

MAX_EXACT_SCAN = 5000
"""A filter that admits at most this many passages gets an exact scan, as HNSW would miss some."""

_MIN_EF_SEARCH, _MAX_EF_SEARCH = 400, 1000

FILTER_SQL = "labels @> ANY(?1::jsonb[])"


def filter_parameter(only: Filter) -> list[str]:
    """Return a filter as the parameter that `FILTER_SQL` takes."""
    return [json.dumps([{"level": level, "tags": only.tags}]) for level in only.levels]


def create_index(session: Session, dimension: int) -> None:
    if dimension <= MAX_INDEXED_DIMENSIONS:
        session.run(
            f"""CREATE INDEX nearest ON vectors
            USING hnsw ((embedding::halfvec({dimension})) halfvec_ip_ops)"""
        )


def store(session: Session, vectors: Mapping[str, bytes], dimension: int) -> None:
    """Insert vectors. Skip damaged ones, which pgvector would refuse; parity reports them."""
    arrays = ((k, np.frombuffer(v, "<f4")) for k, v in vectors.items() if len(v) == 4 * dimension)
    rows = ((key, Vector(array).to_binary()) for key, array in arrays if abs(array).max() < 2)
    session.copy("vectors", ("text", "bytea"), rows)


def fetch(session: Session, keys: Sequence[str]) -> dict[str, bytes]:
    rows = session.run("SELECT key, embedding FROM vectors WHERE key = ANY(?)", list(keys))
    return {key: little_endian(embedding) for key, embedding in rows}


def little_endian(embedding: bytes) -> bytes:
    """Convert pgvector's binary format to little-endian float32."""
    return Vector.from_binary(embedding).to_numpy().astype("<f4").tobytes()


def nearest(session: Session, vector: NDArray[np.float32], only: Filter, count: int) -> list[str]:
    """Return the ids of the nearest passages that the filter admits, nearest first."""
    values = (filter_parameter(only), Vector(vector).to_text(), count)
    is_indexed = len(vector) <= MAX_INDEXED_DIMENSIONS and count <= _MAX_EF_SEARCH
    if is_indexed and _admits_many(session, only):
        # Under a filter the index yields its rows out of order, so more are taken and sorted.
        ef_search = min(max(4 * count, _MIN_EF_SEARCH), _MAX_EF_SEARCH)
        session.script(
            f"""SET LOCAL hnsw.iterative_scan = relaxed_order;
            SET LOCAL hnsw.scan_mem_multiplier = 8;
            SET LOCAL hnsw.ef_search = {ef_search}"""
        )
        half = f"halfvec({len(vector)})"
        # OFFSET keeps the filter a test on each row, so that the planner must walk the index.
        rows = session.run(
            f"""SELECT id FROM (
                SELECT key, embedding <#> ?2::text::vector AS distance FROM vectors AS v
                WHERE EXISTS (SELECT FROM passages WHERE key = v.key AND {FILTER_SQL} OFFSET 0)
                ORDER BY embedding::{half} <#> ?2::text::{half} LIMIT {ef_search}
            ) AS near JOIN passages USING (key)
            WHERE {FILTER_SQL} ORDER BY distance, id LIMIT ?3""",
            *values,
        )
        if len(rows) == count:
            return [id for (id,) in rows]
    rows = session.run(
        f"""SELECT id FROM passages JOIN vectors USING (key) WHERE {FILTER_SQL}
        ORDER BY embedding <#> ?2::vector, id LIMIT ?3""",
        *values,
    )
    return [id for (id,) in rows]


def _admits_many(session: Session, only: Filter) -> bool:
    statement = f"SELECT true FROM passages WHERE {FILTER_SQL} OFFSET {MAX_EXACT_SCAN} LIMIT 1"
    return bool(session.value(statement, filter_parameter(only)))
