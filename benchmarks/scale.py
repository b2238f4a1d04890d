"""Load time, query time and the vector leg's recall among many records, on both back ends.

Texts and vectors are synthetic: topics of unequal size, each with subtopics, and words that follow
Zipf's law. No model runs, so add its time for one query to the times given.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.back_ends import on_servers, servers, use_embedded
from memory_pipeline import Memory
from memory_pipeline.domain import events as e
from memory_pipeline.domain.records import Chunk, Document, record_id, sha256
from memory_pipeline.index import Filter
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.store_factory import open_store
from memory_pipeline.system.progress import batched

PROJECT = "scale"
DIMENSION, TOPICS, SUBTOPICS = 384, 200, 20
VOCABULARY, WORDS = 50_000, 60
DEPTH = 100
FILTERS = {
    "no filter": (),
    "10%, at random": ("tenth",),
    "1%, at random": ("hundredth",),
    "10%, by topic": ("field",),
    "1%, by topic": ("corner",),
}


class Corpus:
    """Synthetic records and queries from one distribution. It also acts as the embedder."""

    name = "synthetic"

    def __init__(self, records: int, queries: int) -> None:
        self._random = random = np.random.default_rng(0)
        count, sizes = records + queries, 1 / np.arange(5, TOPICS + 5)
        topics = random.choice(TOPICS, count, p=sizes / sizes.sum())
        subtopics = topics * SUBTOPICS + random.integers(SUBTOPICS, size=count)
        vectors = 0.3 * self._directions(1) + 0.45 * self._directions(TOPICS)[topics]
        vectors += 0.45 * self._directions(TOPICS * SUBTOPICS)[subtopics]
        vectors = _unit(vectors + 0.7 * self._directions(count))
        texts = self._texts(subtopics)
        self.texts, self.vectors = texts[:records], vectors[:records]
        asked = zip(texts[records:], vectors[records:], strict=True)
        self.queries = {" ".join(text.split()[:8]): vector for text, vector in asked}
        by_chance = random.random(records)
        by_topic = np.argsort(np.argsort(-topics[:records], kind="stable")) / records
        self.tagged = {
            "tenth": by_chance < 0.1,
            "hundredth": by_chance < 0.01,
            "field": by_topic < 0.1,
            "corner": by_topic < 0.01,
        }

    def window(self) -> int:
        return 256

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return np.stack([self.queries[text] for text in texts])

    def events(self, row: int) -> list[e.Event]:
        text, id = self.texts[row], record_id(self.texts[row])
        tags = tuple(tag for tag, has in self.tagged.items() if has[row])
        note = Document(f"note:{id}", "", sha256(text), "L1", tags, {}, (Chunk(id, (), (1, 1)),))
        return [e.TextStored(id, text), e.DocumentLearned(note)]

    def exact(self, vector: NDArray[np.float32], tags: Sequence[str]) -> list[str]:
        scores = self.vectors @ vector
        for tag in tags:
            scores[~self.tagged[tag]] = -np.inf
        best = np.argsort(-scores)[:DEPTH]
        return [self.texts[row] for row in best if scores[row] > -np.inf]

    def _directions(self, count: int) -> NDArray[np.float32]:
        """Return random unit vectors in which, as in a model's, a few dimensions dominate."""
        spread = (np.arange(DIMENSION, dtype=np.float32) + 10) ** -0.5
        return _unit(self._random.standard_normal((count, DIMENSION), np.float32) * spread)

    def _texts(self, subtopics: NDArray[np.int64]) -> list[str]:
        """Return texts whose words are half common to all, and half specific to the subtopic."""
        weights = 1 / np.arange(30, VOCABULARY + 30)
        ranks = self._random.choice(VOCABULARY, (len(subtopics), WORDS), p=weights / weights.sum())
        ranks[:, ::2] = (ranks[:, ::2] % 200 + subtopics[:, None] * 997) % VOCABULARY
        return [" ".join(f"w{rank}" for rank in row) for row in ranks.tolist()]


def _unit(vectors: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), "<f4")


def seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def load_embedded(store: Store, corpus: Corpus) -> None:
    with store.writing() as index:
        for rows in batched(range(len(corpus.texts)), 2000):
            index.add_vectors(
                corpus.name, {sha256(corpus.texts[n]): corpus.vectors[n].tobytes() for n in rows}
            )


def load_servers(store: Store) -> None:
    for fault in store.sync_servers():
        raise click.ClickException(fault)


def measure(home: Path, corpus: Corpus) -> dict[str, float]:
    figures = {}
    with Memory(home, PROJECT, embedder=corpus) as memory:

        def ask(text: str, tags: Sequence[str]) -> None:
            for fault in memory.query(text, tags=tags).degraded:
                raise click.ClickException(fault)

        for text in list(corpus.queries)[:20]:
            ask(text, ())
        for label in ("no filter", "1%, at random"):
            times = [1000 * seconds(ask, text, FILTERS[label]) for text in corpus.queries]
            for share in (50, 99):
                figures[f"Query p{share} in ms, {label}"] = float(np.percentile(times, share))
    with closing(open_store(home, PROJECT, corpus)) as store, store.answering() as index:
        for label, tags in FILTERS.items():
            shares = []
            for vector in list(corpus.queries.values())[:100]:
                found = index.finder.nearest(vector, Filter(("L1",), tags), DEPTH)
                texts, exact = {hit.text for hit in found}, corpus.exact(vector, tags)
                shares.append([np.mean([text in texts for text in exact[:k]]) for k in (10, DEPTH)])
            for k, recall in zip((10, DEPTH), np.mean(shares, axis=0), strict=True):
                figures[f"Recall of the best {k}, {label}"] = recall
    return figures


@click.command(help=__doc__)
@click.option("--records", default=100_000, type=click.IntRange(1000), show_default=True)
@click.option("--queries", default=200, type=click.IntRange(1), show_default=True)
def main(records: int, queries: int) -> None:
    shared, corpus = servers(), Corpus(records, queries)
    use_embedded()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        with closing(open_store(home, PROJECT, corpus)) as store:
            for rows in batched(range(records), 2000):
                store.log.append(
                    [e.encode_event(event) for row in rows for event in corpus.events(row)]
                )
            folding = seconds(load_embedded, store, corpus)
        embedded = {"Load in s": folding, **measure(home, corpus)}
        with on_servers(shared), closing(open_store(home, PROJECT, corpus)) as store:
            # The servers are loaded from the embedded index, so their time includes its time.
            served = {"Load in s": folding + seconds(load_servers, store), **measure(home, corpus)}
    print(f"{f'{records:,} records':42}{'Embedded':>10}{'Servers':>10}{'Ratio':>8}")
    for name, value in embedded.items():
        print(f"{name:42}{value:10.3f}{served[name]:10.3f}{served[name] / value:8.2f}")


if __name__ == "__main__":
    main()
