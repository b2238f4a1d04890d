"""Gather a search's candidates by words and by meaning, and give each of them both scores."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from memory_pipeline.index import Filter, Index, Passage

# BM25. Chunks are of bounded length already, so length counts for less than the usual 0.75.
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.5
_PHRASE_WEIGHT = 0.5
_PRIOR_PASSAGES = 100
"""Added to the corpus, so that a term in the only note there is still counts as rare."""

_RRF_K = 60
_RRF_SEMANTIC, _RRF_LEXICAL = 0.6, 0.4

# Below these, the spread of a leg's scores is noise and is not magnified.
_LEAST_SEMANTIC_SPREAD, _LEAST_LEXICAL_SPREAD = 0.04, 0.5


class Scores(NamedTuple):
    semantic: float | None
    """The cosine of the two vectors, if both exist."""
    lexical: float
    coverage: float
    """The share of the query's terms that were found, weighted by their rarity."""

    def relevance(self) -> float:
        """From 0 to 1, whatever the query and the other candidates. 0.6 divides on-topic from not.

        Without a vector, the coverage stands in for the cosine.
        """
        semantic = self.coverage * 0.6 if self.semantic is None else self.semantic
        return 1 / (1 + math.exp(-5 * (semantic + self.coverage / 2 - 0.52)))


class LexicalScorer:
    """BM25, with a bonus for query terms that stand side by side in the passage too."""

    def __init__(
        self, terms: Sequence[str], frequencies: Mapping[str, int], passages: int, length: int
    ) -> None:
        total = passages + _PRIOR_PASSAGES
        self._rarity = {
            term: math.log((total + 1) / (frequencies.get(term, 0) + 0.5)) for term in terms
        }
        self._whole_rarity = sum(self._rarity.values()) or 1.0
        self._weights = {
            term: self._rarity[term] * min(repeats, 2) * (_SATURATION + 1)
            for term, repeats in Counter(terms).items()
        }
        self._pairs = {pair: min(map(self._rarity.__getitem__, pair)) for pair in pairwise(terms)}
        self._mean_length = max(length, 1) / max(passages, 1)

    def score(self, terms: Sequence[str]) -> tuple[float, float]:
        """A passage's `lexical` and `coverage`."""
        rarity, counts = self._rarity, dict[str, int]()
        for term in filter(rarity.__contains__, terms):
            counts[term] = counts.get(term, 0) + 1
        length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(terms) / self._mean_length
        lexical = covered = 0.0
        for term, count in counts.items():
            lexical += self._weights[term] * count / (count + _SATURATION * length)
            covered += rarity[term]
        if len(counts) > 1:
            pairs = self._pairs.keys() & pairwise(terms)
            lexical += _PHRASE_WEIGHT * math.fsum(map(self._pairs.__getitem__, pairs))
        return lexical, covered / self._whole_rarity


def fuse_scores(scores: Sequence[Scores]) -> list[float]:
    """The sum of both legs' z-scores among the candidates."""
    semantic = _z_scores([score.semantic for score in scores], _LEAST_SEMANTIC_SPREAD)
    lexical = _z_scores([score.lexical for score in scores], _LEAST_LEXICAL_SPREAD)
    return [left + right for left, right in zip(semantic, lexical, strict=True)]


def fuse_ranks(scores: Sequence[Scores]) -> list[float]:
    """Weighted reciprocal rank fusion."""
    semantic = _reciprocal_ranks([score.semantic for score in scores])
    lexical = _reciprocal_ranks([score.lexical or None for score in scores])
    pairs = zip(semantic, lexical, strict=True)
    return [_RRF_SEMANTIC * left + _RRF_LEXICAL * right for left, right in pairs]


def _z_scores(values: Sequence[float | None], least_spread: float) -> list[float]:
    """A value that is unknown counts as average."""
    known = [value for value in values if value is not None] or [0.0]
    mean = math.fsum(known) / len(known)
    spread = max(math.dist(known, [mean] * len(known)) / math.sqrt(len(known)), least_spread)
    return [0.0 if value is None else (value - mean) / spread for value in values]


def _reciprocal_ranks(values: Sequence[float | None]) -> list[float]:
    ranks: dict[float | None, int] = {}
    for rank, value in enumerate(sorted((v for v in values if v is not None), reverse=True), 1):
        ranks.setdefault(value, rank)
    return [0.0 if value is None else 1 / (_RRF_K + ranks[value]) for value in values]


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
