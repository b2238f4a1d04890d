"""The embed stage: give vectors to the passages that wait for one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from memory_pipeline.domain.errors import ModelUnavailableError, StoreError
from memory_pipeline.embedding import Embedder
from memory_pipeline.index import Index
from memory_pipeline.system import progress

if TYPE_CHECKING:
    from memory_pipeline.memory.store import Store

MAX_INLINE_EMBEDS = 32
"""How many of others' pending passages a query or an `add` embeds: about a second's work."""

BATCH = 128


def embed_pending(store: Store, limit: int | None = None) -> list[str]:
    """Embed the newest pending passages, or all. Returns what is still degraded.

    The model runs outside the lock, and each batch is kept as it is done. The servers get all
    the vectors at the end, so that many can be loaded in bulk.
    """
    with store.reading() as index:
        pending = index.size().pending
    total = pending if limit is None else min(pending, limit)
    size = batch_size(store.embedder)
    try:
        for done in range(0, total, size):
            _embed_batch(store, min(size, total - done))
            progress.report("Embedding", min(done + size, total), total)
    except ModelUnavailableError as error:
        return [no_model_warning(error), *store.sync_servers()]
    left = [pending_warning(store, pending - total)] if pending > total else []
    return [*left, *store.sync_servers()]


def batch_size(embedder: Embedder) -> int:
    """How many texts to embed at once. A cluster asks for more than one machine does."""
    return getattr(embedder, "batch_size", BATCH)


def compute_vectors(embedder: Embedder, passages: Mapping[str, str]) -> dict[str, bytes]:
    if not passages:
        return {}
    rows = embedder.embed(list(passages.values())).astype("<f4")
    return {key: row.tobytes() for key, row in zip(passages, rows, strict=True)}


def require_same_model(store: Store, index: Index) -> None:
    """Vectors of two models cannot be compared."""
    held = index.model()
    if held and held[0] != store.embedder.name:
        raise StoreError(
            f"Project {store.project} was indexed with {held[0]}, but the settings name "
            f"{store.embedder.name}.\nRun `mem rebuild --project {store.project}` to change model."
        )


def no_model_warning(error: ModelUnavailableError) -> str:
    return f"{error} Search goes by words alone until it can be, and then catches up."


def pending_warning(store: Store, count: int) -> str:
    return (
        f"Passages of {store.project} that have no vector yet, and are found by words alone: "
        f"{count:,}. A hybrid query embeds a few; `mem learn` and `mem rebuild` embed them all."
    )


def _embed_batch(store: Store, size: int) -> None:
    with store.reading() as index:
        passages = index.pending(size)
        vectors = index.vectors(list(passages))  # Text that was edited back has its vector.
    if replica := store.replica():
        vectors |= replica.vectors(store.embedder.name, list(passages))
    vectors |= compute_vectors(
        store.embedder, {k: text for k, text in passages.items() if k not in vectors}
    )
    for rows in progress.batched(vectors.items(), BATCH):  # Other writers wait for only so many.
        with store.embedded().writing() as index:
            index.add_vectors(store.embedder.name, dict(rows))
