"""The tasks that rebuild an index from a snapshot."""

from pathlib import Path

from memory_pipeline.memory.admin import rebuild
from memory_pipeline.memory.admin.parity import needs_repair
from memory_pipeline.memory.admin.rebuild import EmbeddingResult
from memory_pipeline.memory.results import Rebuilt
from memory_pipeline.memory.store import Store
from memory_pipeline.snapshots.snapshot import Snapshot
from tasks.stage import stage


@stage
def embed(store: Store, snapshot: Path) -> EmbeddingResult:
    return rebuild.embed_snapshot(store, Snapshot(snapshot))


@stage
def build(store: Store, snapshot: Path) -> None:
    rebuild.build_index(store, Snapshot(snapshot))


@stage
def parity(store: Store, snapshot: Path, embedded: EmbeddingResult, *, hold_live: bool) -> Rebuilt:
    return rebuild.compare(store, Snapshot(snapshot), embedded, hold_live=hold_live)


@stage
def swap(store: Store, snapshot: Path, report: Rebuilt) -> Rebuilt:
    return rebuild.swap(store, Snapshot(snapshot), report)


@stage
def has_drifted(store: Store) -> bool:
    return needs_repair(store)
