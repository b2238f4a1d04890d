"""What a query returns."""

from dataclasses import dataclass

from memory_pipeline.domain.records import Level


@dataclass(frozen=True)
class Hit:
    id: str
    text: str
    title: str
    source: str
    sources: list[str]
    lines: tuple[int, int]
    project: str
    level: Level
    tags: list[str]
    score: float
    """Relevance from 0 to 1, on the same scale for every query. It does not decide the order."""
    semantic: float | None
    lexical: float
    snippet: str
    highlights: list[tuple[int, int]]


class Hits(list[Hit]):
    """The results of a query, best first, and the ways in which the search fell short."""

    def __init__(self, results: list[Hit], degraded: list[str]) -> None:
        super().__init__(results)
        self.degraded = degraded

    @property
    def results(self) -> list[Hit]:
        return list(self)
