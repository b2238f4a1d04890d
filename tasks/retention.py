"""The tasks that archive old data."""

from memory_pipeline.memory.store import Store
from memory_pipeline.workflow.control import retention
from tasks.stage import stage


@stage
def blobs(store: Store, days: float) -> int:
    return retention.archive_blobs(store.home, store.project, days)


@stage
def captures(store: Store, days: float) -> int:
    return retention.archive_captures(store, days)
