"""A cache of embeddings, shared by all systems and runs. No timed measurement uses it."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memory_pipeline.domain.records import sha256
from memory_pipeline.embedding.onnx import REVISION, OnnxEmbedder
from memory_pipeline.system.progress import batched


class CachedEmbedder(OnnxEmbedder):
    """The default model, with each text's vector cached on disk."""

    def __init__(self, precision: str, folder: Path) -> None:
        super().__init__(precision)
        self._file = folder / f"vectors-{REVISION[:8]}-{precision}.sqlite"

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        with closing(sqlite3.connect(self._file, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")

            def find(text: str) -> list[tuple[bytes]]:
                statement = "SELECT vector FROM vectors WHERE key = ?"
                return cache.execute(statement, [sha256(text)]).fetchall()

            for new in batched([text for text in texts if not find(text)], 128):
                rows = zip(map(sha256, new), map(bytes, super().embed(new)), strict=True)
                with cache:
                    cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            return np.stack([np.frombuffer(find(text)[0][0], np.float32) for text in texts])
