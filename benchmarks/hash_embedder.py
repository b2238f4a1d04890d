"""A fake embedder, for measuring the store without the model's time."""

from collections.abc import Sequence
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray


class HashEmbedder:
    """An embedder whose vectors are hashes of the text: instant, and meaningless."""

    name = "hash"

    def window(self) -> int:
        return 254

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        rows = np.array([list(shake_128(text.encode()).digest(8)) for text in texts]) - 127.5
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)
