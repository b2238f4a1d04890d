"""The `Embedder` port, and the choice of its adapter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from memory_pipeline.config.settings import DEFAULT_MODEL, Settings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_DEFAULT_NAMES = DEFAULT_MODEL, DEFAULT_MODEL.partition("/")[2]


class Embedder(Protocol):
    """Turns texts into vectors. Every method may raise `ModelUnavailableError`."""

    @property
    def name(self) -> str:
        """Vectors may be compared only with others of the same name."""

    def window(self) -> int:
        """How many of a text's tokens the model reads."""

    def count_tokens(self, text: str) -> int: ...

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row of length 1 for each text."""


def open_embedder(settings: Settings, *, threads: int | None = None) -> Embedder:
    """The embedder that the settings name. Nothing is loaded until it is used.

    `threads` is how many texts the default model embeds at once: by default, one for each core.
    """
    if settings.model in _DEFAULT_NAMES:
        from memory_pipeline.embedding.onnx import OnnxEmbedder

        return OnnxEmbedder(settings.precision, threads)
    from memory_pipeline.embedding.torch import TorchEmbedder

    return TorchEmbedder(settings.model)


def is_downloaded_default(settings: Settings) -> bool:
    """Whether the settings name the default model, and its files are on this machine."""
    from memory_pipeline.embedding.onnx import is_downloaded

    return settings.model in _DEFAULT_NAMES and is_downloaded(settings.precision)
