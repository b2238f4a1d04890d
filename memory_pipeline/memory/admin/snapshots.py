"""The snapshot stage: copy a project's events, live records and vectors to Parquet."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.domain.errors import ModelUnavailableError, StoreError, disk_faults
from memory_pipeline.domain.events import decode_event
from memory_pipeline.domain.fold import Knowledge
from memory_pipeline.domain.records import passage, sha256
from memory_pipeline.log import LogEntry
from memory_pipeline.memory.ingest.vectors import batch_size, compute_vectors
from memory_pipeline.memory.store import Store
from memory_pipeline.snapshots.snapshot import Snapshot, SnapshotManifest, valid_vectors
from memory_pipeline.system import progress
from memory_pipeline.system.files import locked, make_private_folder

_WORK, _WORK_LOCK = "work", "work.lock"


@contextmanager
def workspace(store: Store) -> Iterator[Path]:
    """Yield a temporary folder in the home. If no other is in use, delete leftover ones first."""
    folder = store.folder("snapshots")
    with disk_faults():
        with suppress(BlockingIOError):
            clear_workspaces(store, wait=False)
        with (
            locked(folder / _WORK_LOCK, shared=True),
            tempfile.TemporaryDirectory(dir=make_private_folder(folder / _WORK)) as own,
        ):
            yield Path(own)


def clear_workspaces(store: Store, *, wait: bool) -> None:
    """Delete all `workspace` folders. If one is in use, wait or raise `BlockingIOError`."""
    with locked(store.folder("snapshots") / _WORK_LOCK, wait=wait):
        shutil.rmtree(store.folder("snapshots") / _WORK, ignore_errors=True)


def refresh_snapshot(store: Store) -> None:
    """Take a snapshot, unless the latest one is up to date."""
    with store.reading() as index:
        if store.snapshot().holds(index.position(), store.embedder.name, index.size().pending):
            return
    with workspace(store) as folder:
        snapshot = snapshot_log(store, folder)
        snapshot_vectors(store, snapshot, embed=False)
        publish(store, snapshot)


def snapshot_log(store: Store, folder: Path) -> Snapshot:
    """Write all of the log's events, and the records that are live after them, to a snapshot."""
    snapshot, knowledge = Snapshot(make_private_folder(folder / "snapshot")), Knowledge()
    head = store.log.head()

    def folded() -> Iterator[LogEntry]:
        for entry in store.log.read(until=head):
            knowledge.apply(decode_event(entry.type, entry.data))
            progress.report("Reading the log", entry.seq, head.seq)
            yield entry

    snapshot.write_events(folded())
    records = knowledge.live_records()
    snapshot.write_records(records.values())
    snapshot.write_manifest(SnapshotManifest(head, len(records)))
    return snapshot


def snapshot_vectors(
    store: Store, snapshot: Snapshot, *, embed: bool
) -> tuple[int, ModelUnavailableError | None]:
    """Write a snapshot's vectors, reusing those of the last snapshot and the indexes.

    With `embed`, compute the rest. Return how many were computed, and the error if the model was
    unavailable.
    """
    model = store.embedder.name
    texts = (passage(title, text) for title, text in snapshot.read_titled_texts())
    missing = {sha256(text): text for text in texts}
    wanted, dimension, computed, fault = len(missing), 0, 0, None

    def sources() -> Iterator[dict[str, bytes]]:
        nonlocal computed, fault
        yield from store.snapshot().read_vectors(model)
        yield from live_vectors(store, list(missing))
        if replica := store.replica():
            for keys in progress.batched(list(missing), 1024):
                yield valid_vectors(replica.vectors(model, keys))
        total, size = len(missing), batch_size(store.embedder)
        try:
            for keys in progress.batched(list(missing) if embed else [], size):
                yield compute_vectors(store.embedder, {key: missing[key] for key in keys})
                computed += len(keys)
                progress.report("Embedding", computed, total)
        except ModelUnavailableError as error:
            fault = error

    def rows() -> Iterator[tuple[str, bytes]]:
        nonlocal dimension
        for key, vector in (row for vectors in sources() for row in vectors.items()):
            if missing.pop(key, None) is not None:
                dimension = dimension or len(vector) // 4
                yield key, vector

    snapshot.write_vectors(model, rows())
    counts = {"dimension": dimension, "vectors": wanted - len(missing), "pending": len(missing)}
    snapshot.write_manifest(replace(snapshot.manifest(), model=model, **counts))
    return computed, fault


def publish(store: Store, snapshot: Snapshot) -> None:
    """Move a finished snapshot into place as the project's latest, replacing the previous one."""
    snapshot.move_to(store.snapshot())


def live_vectors(store: Store, keys: list[str]) -> Iterator[dict[str, bytes]]:
    """Yield batches of the live index's valid vectors for these keys."""
    with suppress(StoreError):  # A damaged index must not block its own rebuild.
        if keys and (live := store.indexes.open_live()):
            with closing(live):
                if (held := live.model()) and held[0] == store.embedder.name:
                    for batch in progress.batched(keys, 1024):
                        vectors = valid_vectors(live.vectors(batch))
                        yield {key: v for key, v in vectors.items() if len(v) == 4 * held[1]}
