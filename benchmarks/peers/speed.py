"""The speed of search and ingest. The systems take turns, so that noise affects all alike."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import TypeVar

from benchmarks.peers.bench import Bench, Figure
from benchmarks.peers.drivers import Notes
from benchmarks.peers.drivers.poimen import PROJECT
from benchmarks.peers.systems import CHROMA, MEM0, POIMEN, System
from benchmarks.team_server import serving
from memory_pipeline.config.settings import Settings
from memory_pipeline.embedding import Embedder

T = TypeVar("T")

SEARCHERS = (POIMEN, MEM0, CHROMA)
CLIENT = f"{POIMEN} as a client"
FEW, MANY, INGESTED = 300, 10_000, 500
FRESH_RUNS, WARM_QUERIES, WARM_UP, ROUNDS = 15, 120, 5, 3
LIMIT = 10


def fresh(bench: Bench) -> Iterator[Figure]:
    """Time a search from process start to exit. A peer runs its driver, and Poimen `mem query`."""
    own, *peers = bench.systems(*SEARCHERS)
    stores = _filled(bench, FEW)
    queries = _queries(bench, bench.scaled(FRESH_RUNS) + 1)

    def mem(variables: dict[str, str], turn: int) -> float:
        command = ["query", "--json", "--project", PROJECT, "--", queries[turn]]
        return own.run("mem", *command, **variables).seconds

    def script(system: System, turn: int) -> float:
        store = stores[system.name]
        return system.drive(store, "search", queries=[queries[turn]], limit=LIMIT).seconds

    with serving(stores[POIMEN]) as server:
        client = {"POIMEN_URL": server.url, "POIMEN_TOKEN": server.token}
        ways = {
            POIMEN: partial(mem, {"POIMEN_HOME": str(stores[POIMEN])}),
            CLIENT: partial(mem, {"POIMEN_HOME": str(bench.scratch / "client"), **client}),
            **{system.name: partial(script, system) for system in peers},
        }
        times = interleave(ways, len(queries))
    medians = {name: 1000 * median(seconds[1:]) for name, seconds in times.items()}
    yield Figure("Search from a fresh process", "ms", medians)


def warm(bench: Bench) -> Iterator[Figure]:
    """Time searches in a warm process. No process is asked the same query twice."""
    queries = _queries(bench, WARM_UP + bench.scaled(WARM_QUERIES))

    def search(system: System, store: Path, turn: int) -> list[float]:
        asked = queries[:WARM_UP] + queries[WARM_UP + turn :: ROUNDS]
        answers = system.drive(store, "search", queries=asked, limit=LIMIT).answer
        return [1000 * seconds for _, seconds in answers[WARM_UP:]]

    for count in (FEW, bench.scaled(MANY)):
        stores = _filled(bench, count)
        ways = {x.name: partial(search, x, stores[x.name]) for x in bench.systems(*SEARCHERS)}
        times = {
            system: [ms for turn in turns for ms in turn]
            for system, turns in interleave(ways, ROUNDS).items()
        }
        name = f"Warm search, {count:,} records"
        yield Figure(name, "ms", {system: median(values) for system, values in times.items()})
        slow = {system: quantiles(values, n=10)[-1] for system, values in times.items()}
        yield Figure(f"{name}, p90", "ms", slow)


def ingest(bench: Bench) -> Iterator[Figure]:
    """Time the ingest of one batch into a new store. Each system runs its own model."""
    count = bench.scaled(INGESTED)
    first, *rest = _cut(_documents(bench, count + 1), bench).items()

    def rate(system: System, turn: int) -> float:
        store = bench.scratch / f"ingest-{system.name}-{turn}"
        seconds: float = system.drive(store, "ingest", first=dict([first]), notes=dict(rest)).answer
        return count / seconds

    rates = interleave(
        {system.name: partial(rate, system) for system in bench.systems(*SEARCHERS)}, ROUNDS
    )
    yield Figure(
        "Ingest", "records/s", {system: median(values) for system, values in rates.items()}
    )


def interleave(ways: Mapping[str, Callable[[int], T]], turns: int) -> dict[str, list[T]]:
    results = defaultdict(list)
    for turn in range(turns):
        for name, way in ways.items():
            results[name].append(way(turn))
    return results


def _filled(bench: Bench, count: int) -> dict[str, Path]:
    """Return a filled store for each system.

    A whole document's vector is used for its truncated text, since the model reads no further.
    """
    documents = _documents(bench, count)
    notes, vectors = _cut(documents, bench), bench.embedder("fp32").embed(list(documents.values()))
    return {system.name: system.filled(notes, vectors) for system in bench.systems(*SEARCHERS)}


def _documents(bench: Bench, count: int) -> Notes:
    texts = dict.fromkeys(document.whole() for data in bench.sets for document in data.documents)
    return {f"note-{n}": text for n, text in enumerate(Random(0).sample(list(texts), count))}


def _cut(documents: Notes, bench: Bench) -> Notes:
    embedder = bench.embedder("fp32")
    return {source: _beginning(text, embedder) for source, text in documents.items()}


def _beginning(text: str, embedder: Embedder) -> str:
    """Truncate a text to the model's window, so that every system stores it as one record."""
    words = text[: Settings().chunk_size].split()
    tokens = accumulate(map(embedder.count_tokens, words))
    window = embedder.window()
    return " ".join(word for word, total in zip(words, tokens, strict=True) if total <= window)


def _queries(bench: Bench, count: int) -> list[str]:
    """Sample queries evenly from the sets: short questions, pasted errors and bug reports."""
    random, pools = Random(0), defaultdict[str, list[str]](list)
    for data in bench.sets:
        pools[data.name] += [question.text for question in data.questions]
    shuffled = [random.sample(pool, len(pool)) for pool in pools.values()]
    return [text for row in zip(*shuffled, strict=False) for text in row][:count]
