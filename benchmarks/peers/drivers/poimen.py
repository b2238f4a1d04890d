"""Poimen's Python API, with default settings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmarks.peers.drivers import Notes
from memory_pipeline import Memory
from memory_pipeline.config.settings import Settings
from memory_pipeline.embedding.onnx import OnnxEmbedder

PROJECT = "benchmark"


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._memory = Memory(folder, PROJECT)

    def add(self, notes: Notes, vectors: list[list[float]] | None) -> None:
        memory = self._memory
        if vectors:
            embedder = _PrecomputedEmbedder(dict(zip(notes.values(), vectors, strict=True)))
            memory = Memory(self._folder, PROJECT, embedder=embedder)
        added = memory.add_many({"source": name, "text": text} for name, text in notes.items())
        assert not added[0].degraded, added[0].degraded

    def search(self, text: str, limit: int) -> list[str]:
        hits = self._memory.query(text, limit=limit)
        assert not hits.degraded, hits.degraded
        return [hit.source for hit in hits]

    def teach(self, output: str, tool: str, fix: str) -> None:
        self._memory.teach(output, fix, tool=tool)

    def lookup(self, output: str, tool: str) -> str | None:
        matches = self._memory.lookup(output, tool=tool)
        return next((match.fix for match in matches if match.match == "exact"), None)


class _PrecomputedEmbedder(OnnxEmbedder):
    """Runs the model only for a text that redaction has changed."""

    def __init__(self, vectors: dict[str, list[float]]) -> None:
        super().__init__(Settings().precision)
        self._vectors = vectors

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        compute = super().embed
        return np.array(
            [self._vectors.get(text) or compute([text])[0] for text in texts], np.float32
        )
