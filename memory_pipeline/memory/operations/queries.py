"""A search and its answer. They are apart, so that a client that only searches loads no others."""

from msgspec import Struct

from memory_pipeline.domain.records import Level
from memory_pipeline.memory.operations import Request
from memory_pipeline.memory.results import Hit
from memory_pipeline.memory.search.query import Fusion, Mode


class Query(Request, frozen=True):
    route = "/memory/query"

    query: str
    limit: int = 10
    floor: float | None = None
    levels: tuple[Level, ...] = ()
    tags: tuple[str, ...] = ()
    mode: Mode = "hybrid"
    fusion: Fusion = "score"
    rerank: bool = False


class Answered(Struct, frozen=True):
    project: str
    results: list[Hit]
    degraded: list[str]
