"""Embedding with any sentence-transformers model, and reranking. Both need the extra `torch`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.embedding.model_loader import Lazy, require_hub, route_hub

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_DEFAULT_OWNERS = {"SentenceTransformer": "sentence-transformers", "CrossEncoder": "cross-encoder"}
_MAX_WINDOW = 512  # Longer chunks blur what they are about, whatever the model could read.


class TorchEmbedder:
    """An embedder for any sentence-transformers model, by name or local path."""

    def __init__(self, model: str) -> None:
        self.name = model
        self._model = Lazy(model, lambda: _load("SentenceTransformer", model))

    def window(self) -> int:
        model = self._model()
        length = min(model.max_seq_length or _MAX_WINDOW, _MAX_WINDOW)
        return int(length - model.tokenizer.num_special_tokens_to_add())

    def count_tokens(self, text: str) -> int:
        return len(self._model().tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors: NDArray[np.float32] = self._model().encode(
            list(texts), batch_size=16, normalize_embeddings=True, show_progress_bar=False
        )
        return vectors.astype("float32")


class Reranker:
    """A cross-encoder that scores passages against a query, more accurately than vectors do."""

    def __init__(self, model: str) -> None:
        self._model = Lazy(model, lambda: _load("CrossEncoder", model))

    def relevance(self, query: str, passages: Sequence[str]) -> list[float]:
        pairs = [(query, passage) for passage in passages]
        return [float(score) for score in self._model().predict(pairs, show_progress_bar=False)]


def _load(kind: str, model: str) -> Any:
    """Load a model with the sentence-transformers class `kind`, from the cache if possible."""
    if find_spec("sentence_transformers") is None:
        raise InputError(
            f"The model {model} needs Poimen's extra `torch`. "
            "Install it with: pip install sentence-transformers"
        )
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import sentence_transformers

    route_hub()
    load = getattr(sentence_transformers, kind)
    with suppress(OSError, ValueError):  # A cached model needs no request to the Hub.
        return load(model, local_files_only=True)
    if not os.path.exists(model):
        require_hub(model if "/" in model else f"{_DEFAULT_OWNERS[kind]}/{model}", "config.json")
    return load(model)
