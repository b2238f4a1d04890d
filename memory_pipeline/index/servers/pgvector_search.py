"""Vectors in pgvector: stored exact, and searched through an HNSW index at half precision."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from pgvector import Vector

from memory_pipeline.index import Filter
from memory_pipeline.index.servers.postgres_client import Session

MAX_INDEXED_DIMENSIONS = 4000
"""pgvector's limit. Longer vectors are always scanned."""

MAX_EXACT_SCAN = 5000
"""A filter that admits no more passages gets an exact scan, where HNSW would miss some."""

_LEAST_BREADTH, _MOST_BREADTH = 400, 1000

FILTER_SQL = "labels @> ANY(?1::jsonb[])"


def filter_parameter(only: Filter) -> list[str]:
    """The parameter of `ADMITTED`."""
    return [json.dumps([{"level": level, "tags": only.tags}]) for level in only.levels]


def create_index(session: Session, dimension: int) -> None:
    if dimension <= MAX_INDEXED_DIMENSIONS:
        session.run(
            f"""CREATE INDEX nearest ON vectors
            USING hnsw ((embedding::halfvec({dimension})) halfvec_ip_ops)"""
        )


def store(session: Session, vectors: Mapping[str, bytes], dimension: int) -> None:
    """A damaged vector, which pgvector would refuse, is left out for parity to report."""
    arrays = ((k, np.frombuffer(v, "<f4")) for k, v in vectors.items() if len(v) == 4 * dimension)
    rows = ((key, Vector(array).to_binary()) for key, array in arrays if abs(array).max() < 2)
    session.copy("vectors", ("text", "bytea"), rows)


def fetch(session: Session, keys: Sequence[str]) -> dict[str, bytes]:
    rows = session.run("SELECT key, embedding FROM vectors WHERE key = ANY(?)", list(keys))
    return {key: little_endian(embedding) for key, embedding in rows}


def little_endian(embedding: bytes) -> bytes:
    return Vector.from_binary(embedding).to_numpy().astype("<f4").tobytes()


def nearest(session: Session, vector: NDArray[np.float32], only: Filter, count: int) -> list[str]:
    """The ids of the nearest passages that the filter admits, nearest first."""
    values = (filter_parameter(only), Vector(vector).to_text(), count)
    is_indexed = len(vector) <= MAX_INDEXED_DIMENSIONS and count <= _MOST_BREADTH
    if is_indexed and _admits_many(session, only):
        # Under a filter the index yields its rows out of order, so more are taken and sorted.
        breadth = min(max(4 * count, _LEAST_BREADTH), _MOST_BREADTH)
        session.script(
            f"""SET LOCAL hnsw.iterative_scan = relaxed_order;
            SET LOCAL hnsw.scan_mem_multiplier = 8;
            SET LOCAL hnsw.ef_search = {breadth}"""
        )
        half = f"halfvec({len(vector)})"
        # OFFSET keeps the filter a test on each row, so that the planner must walk the index.
        rows = session.run(
            f"""SELECT id FROM (
                SELECT key, embedding <#> ?2::text::vector AS distance FROM vectors AS v
                WHERE EXISTS (SELECT FROM passages WHERE key = v.key AND {FILTER_SQL} OFFSET 0)
                ORDER BY embedding::{half} <#> ?2::text::{half} LIMIT {breadth}
            ) AS near JOIN passages USING (key) WHERE {FILTER_SQL} ORDER BY distance, id LIMIT ?3""",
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
