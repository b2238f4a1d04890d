"""Hybrid search: gather candidates by meaning and by words, score them alike, and fuse."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from itertools import groupby, islice
from typing import TYPE_CHECKING

from memory_pipeline.domain.errors import DiskError, ModelUnavailableError, disk_faults
from memory_pipeline.domain.lessons import LESSON
from memory_pipeline.domain.records import passage
from memory_pipeline.index import Index, LexicalSearchError
from memory_pipeline.index.bm25_terms import query_terms
from memory_pipeline.memory.candidates import Candidate, Candidates
from memory_pipeline.memory.hits import Hit, Hits
from memory_pipeline.memory.queries import Query
from memory_pipeline.memory.ranking import fuse_ranks, fuse_scores
from memory_pipeline.memory.snippets import snippet
from memory_pipeline.memory.vectors import (
    ON_THE_SIDE,
    embed_pending,
    require_same_model,
    still_pending,
    without_model,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from memory_pipeline.embedding.torch import Reranker
    from memory_pipeline.memory.store import Store

_RERANKED = 20


def search(stores: Sequence[Store], query: Query) -> Hits:
    """Search several projects as one corpus. On a tie, the earlier one wins."""
    with disk_faults():
        filled = [store for store in stores if not store.is_empty()]
        if not filled:
            stores[0].require_own_servers()
            return Hits([], [])
    try:
        return _search(filled, query)
    except LexicalSearchError as error:
        mode = "hybrid" if query.mode == "lexical" else query.mode
        hits = _search(filled, query._replace(mode=mode), by_words=False)
        hits.degraded.append(f"{error} Search goes by meaning alone until it is back.")
        return hits


def _search(stores: Sequence[Store], query: Query, *, by_words: bool = True) -> Hits:
    if query.mode != "lexical":
        _embed_some_pending(stores)
    terms = query_terms(query.text)
    with ExitStack() as views:
        indexes = {store.project: views.enter_context(store.answering()) for store in stores}
        for store in stores:
            require_same_model(store, indexes[store.project])
        pending = {name: count for name, x in indexes.items() if (count := x.size().pending)}

        def match(projects: Iterable[str]) -> Candidates:
            candidates = Candidates(indexes, terms, query.only, query.limit)
            candidates.add_matching(projects if by_words else ())
            return candidates

        # The model lets go of the interpreter as it runs, so the words are matched meanwhile.
        with ThreadPoolExecutor(1) as pool:
            matched = pool.submit(match, pending if query.mode == "semantic" else indexes)
            vector, degraded = _query_vector(stores[0], query)
        candidates = match(indexes) if degraded and query.mode == "semantic" else matched.result()
        if vector is not None:
            candidates.add_nearest(vector)
        degraded = degraded or [
            still_pending(store, pending[store.project])
            for store in stores
            if store.project in pending
        ]
        ranked = _ranked(candidates.scored(vector), query, has_vector=vector is not None)
        if query.rerank:
            ranked = _reranked(list(ranked), query, stores[0].settings.rerank_model, degraded)
        hits = filter(None, (_hit(best, indexes, query, terms) for best in ranked))
        return Hits(list(islice(hits, query.limit)), degraded)


def _embed_some_pending(stores: Sequence[Store]) -> None:
    waiting = []
    for store in stores:  # Before a model that an index cannot use is downloaded.
        with store.reading() as index:
            require_same_model(store, index)
            waiting += [store] if index.size().pending else []
    for store in waiting:
        with suppress(DiskError):  # They are found by words, and the answer says so.
            embed_pending(store, ON_THE_SIDE)


def _query_vector(store: Store, query: Query) -> tuple[NDArray[np.float32] | None, list[str]]:
    """The query's vector, or why there is none."""
    try:
        return None if query.mode == "lexical" else store.embedder.embed([query.text])[0], []
    except ModelUnavailableError as error:
        return None, [without_model(error)]


def _ranked(candidates: list[Candidate], query: Query, *, has_vector: bool) -> Iterable[Candidate]:
    """Each record that reaches the floor, once, by its best passage."""
    scores = [candidate.scores for candidate in candidates]
    if not has_vector:
        fused = [score.lexical for score in scores]
    elif query.mode == "semantic":
        fused = [s.relevance() / 2 if s.semantic is None else s.semantic for s in scores]
    else:
        fused = fuse_ranks(scores) if query.fusion == "rrf" else fuse_scores(scores)
    seen = set()
    for candidate in _best_first(candidates, fused):
        record = candidate.passage.record
        if record not in seen and _rounded(candidate.scores.relevance()) >= query.floor:
            seen.add(record)
            yield candidate


def _best_first(candidates: list[Candidate], fused: list[float]) -> Iterator[Candidate]:
    """Ties are broken by what does not depend on the index, and only as far as anyone reads."""
    order = sorted(range(len(fused)), key=fused.__getitem__, reverse=True)
    for _, tied in groupby(order, lambda number: round(fused[number], 9)):
        yield from sorted(
            (candidates[number] for number in sorted(tied)),
            key=lambda one: (-one.scores.relevance(), one.passage.record, one.passage.title),
        )


def _reranked(
    ranked: list[Candidate], query: Query, model: str, degraded: list[str]
) -> list[Candidate]:
    top = ranked[:_RERANKED]
    passages = [passage(candidate.passage.title, candidate.passage.text) for candidate in top]
    try:
        relevance = _reranker(model).relevance(query.text, passages)
    except ModelUnavailableError as error:
        degraded.append(f"{error} The results were not reranked.")
        return ranked
    order = sorted(range(len(top)), key=lambda number: -relevance[number])
    return [top[number] for number in order] + ranked[_RERANKED:]


def _hit(
    best: Candidate, indexes: Mapping[str, Index], query: Query, terms: list[str]
) -> Hit | None:
    """Describe a candidate by the occurrence that matched, unless the first project hides it."""
    found, scores = best.passage, best.scores
    stored = {project: index.catalog.record(found.record) for project, index in indexes.items()}
    if (own := next(iter(stored.values()))) and own.hidden:
        return None
    places = {project: one.occurrences for project, one in stored.items() if one and not one.hidden}
    if best.project not in places:  # Servers that were away during a purge still match it.
        return None
    place = next(p for p in places[best.project] if p.title == found.title and query.only.admits(p))
    sources = [place.source, *(other.source for some in places.values() for other in some)]
    line, highlights = snippet(found.text, found.title, terms)
    return Hit(
        id=place.document.removeprefix(LESSON)
        if place.document.startswith(LESSON)
        else found.record,
        text=found.text,
        title=found.title,
        source=place.source,
        sources=list(filter(None, dict.fromkeys(sources))),
        lines=place.lines,
        project=best.project,
        level=place.level,
        tags=list(place.tags),
        score=_rounded(scores.relevance()),
        semantic=None if scores.semantic is None else _rounded(scores.semantic),
        lexical=_rounded(scores.lexical),
        snippet=line,
        highlights=highlights,
    )


@cache
def _reranker(model: str) -> Reranker:
    from memory_pipeline.embedding.torch import Reranker

    return Reranker(model)


def _rounded(score: float) -> float:
    return round(score, 4)
