"""Score candidates, and put them in order. Pure arithmetic, whichever index found them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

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
