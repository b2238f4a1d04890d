"""nDCG@10 on the retrieval sets. Nothing here is timed."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import mean

from benchmarks.peers.bench import Bench, Figure
from benchmarks.peers.systems import CHROMA, MEM0, POIMEN, System
from benchmarks.retrieval_sets import DEPTH, RetrievalSet
from memory_pipeline import Memory
from memory_pipeline.config.settings import Settings

RERANKED_SET = "locomo"


def quality(bench: Bench) -> Iterator[Figure]:
    scores: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for data in bench.sets:
        scores[data.name][POIMEN] += _own_scores(bench, data, rerank=False)
        for system in bench.systems(MEM0, CHROMA):
            scores[data.name][system.name] += _peer_scores(bench, data, system)
    figures = [
        Figure(f"nDCG@10, {name}", "", {system: mean(values) for system, values in systems.items()})
        for name, systems in scores.items()
    ]
    yield from figures
    means = {
        system: mean(figure.values[system] for figure in figures) for system in figures[0].values
    }
    yield Figure("nDCG@10, mean", "", means)


def rerank(bench: Bench) -> Iterator[Figure]:
    sets = [data for data in bench.sets if data.name == RERANKED_SET]
    scores = [score for data in sets for score in _own_scores(bench, data, rerank=True)]
    yield Figure(f"nDCG@10, {RERANKED_SET} with --rerank", "", {POIMEN: mean(scores)})


def _own_scores(bench: Bench, data: RetrievalSet, *, rerank: bool) -> Iterator[float]:
    embedder = bench.embedder(Settings().precision)
    with Memory(bench.scratch / "quality", data.folder, embedder=embedder) as memory:
        data.add_to(memory)
        yield from (question.ndcg_in(memory, rerank=rerank) for question in data.questions)


def _peer_scores(bench: Bench, data: RetrievalSet, system: System) -> Iterator[float]:
    notes = {document.source: document.whole() for document in data.documents}
    store = system.filled(notes, bench.embedder("fp32").embed(list(notes.values())))
    queries = [question.text for question in data.questions]
    answers = system.drive(store, "search", queries=queries, limit=DEPTH).answer
    for question, (sources, _) in zip(data.questions, answers, strict=True):
        yield question.ndcg(sources)
