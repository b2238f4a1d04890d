"""Usage: SYSTEM FOLDER TASK. Takes the task's arguments from stdin, and prints its answer."""

import json
import sys
import time
from importlib import import_module
from typing import Any

from benchmarks.peers.drivers import Notes, Store


def fill(store: Store, notes: Notes, vectors: str) -> None:
    import numpy as np

    store.add(notes, np.load(vectors).tolist())


def ingest(store: Store, first: Notes, notes: Notes) -> float:
    """Return the seconds taken to add `notes`, after warming up with `first`."""
    store.add(first, None)
    started = time.perf_counter()
    store.add(notes, None)
    return time.perf_counter() - started


def search(store: Store, queries: list[str], limit: int) -> list[tuple[list[str], float]]:
    """Return each query's sources, and the seconds that it took."""
    answers = []
    for text in queries:
        started = time.perf_counter()
        sources = store.search(text, limit)
        answers.append((sources, time.perf_counter() - started))
    return answers


def recall(store: Any, lessons: list[list[str]], failures: list[list[str]]) -> list[object]:
    for lesson in lessons:
        store.teach(*lesson)
    return [store.lookup(*failure) for failure in failures]


if __name__ == "__main__":
    system, folder, task = sys.argv[1:]
    store = import_module(f"{__package__}.{system}").Store(folder)
    print(json.dumps(globals()[task](store, **json.load(sys.stdin))))
