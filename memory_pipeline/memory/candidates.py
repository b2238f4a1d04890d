"""Gather a search's candidates by words and by meaning, and give each of them both scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from memory_pipeline.index import Filter, Index, Passage
from memory_pipeline.memory.ranking import LexicalScorer, Scores

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_LEAST_DEPTH = 100
_RAREST_TERMS = 64

_Found = dict[tuple[str, str], tuple[Passage, tuple[float, float]]]
"""By record and title: a passage, with its lexical score and its coverage."""


class Candidate(NamedTuple):
    project: str
    passage: Passage
    scores: Scores


class Candidates:
    """Each leg's best passages of each project, scored by the statistics of all the projects."""

    def __init__(
        self, indexes: Mapping[str, Index], terms: list[str], only: Filter, limit: int
    ) -> None:
        self._indexes, self._only, self._depth = indexes, only, max(_LEAST_DEPTH, limit)
        distinct = list(dict.fromkeys(terms))
        self._frequencies = {name: x.finder.frequencies(distinct) for name, x in indexes.items()}
        pooled = sum(map(Counter, self._frequencies.values()), Counter[str]())
        sizes = [index.size() for index in indexes.values()]
        corpus = sum(size.passages for size in sizes), sum(size.terms for size in sizes)
        self._scorer = LexicalScorer(terms, pooled, *corpus)
        self._found: dict[str, _Found] = {project: {} for project in indexes}

    def add_matching(self, projects: Iterable[str]) -> None:
        for project in projects:
            held, finder = self._frequencies[project], self._indexes[project].finder
            rarest = sorted(held, key=held.__getitem__)[:_RAREST_TERMS]
            self._add(project, finder.matching(rarest, self._only, self._depth))

    def add_nearest(self, vector: NDArray[np.float32]) -> None:
        for project, index in self._indexes.items():
            self._add(project, index.finder.nearest(vector, self._only, self._depth))

    def scored(self, vector: NDArray[np.float32] | None) -> list[Candidate]:
        """In the order of the projects, so that the earlier one wins a tie."""
        return [
            Candidate(project, passage, Scores(cosine, *by_words))
            for project, found in self._found.items()
            for cosines in [_cosines(vector, [passage.vector for passage, _ in found.values()])]
            for (passage, by_words), cosine in zip(found.values(), cosines, strict=True)
        ]

    def _add(self, project: str, passages: list[Passage]) -> None:
        found = self._found[project]
        for one in passages:
            if (one.record, one.title) not in found:
                found[one.record, one.title] = one, self._scorer.score(one.terms)


def _cosines(query: NDArray[np.float32] | None, stored: list[bytes | None]) -> list[float | None]:
    if query is None:
        return [None] * len(stored)
    import numpy as np

    rows = np.frombuffer(b"".join(filter(None, stored)), "<f4").reshape(-1, len(query))
    products = iter(np.vecdot(rows, query).tolist())
    return [next(products) if vector else None for vector in stored]
