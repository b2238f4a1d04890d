"""The stages that keep lessons up to date."""

from memory_pipeline.memory.capture import settling
from memory_pipeline.memory.lessons import synthesis
from memory_pipeline.memory.store import Store
from tasks.stage import stage


@stage
def resolve(store: Store) -> int:
    return len(settling.resolve([store]).lessons)


@stage
def synthesize(store: Store) -> int:
    return synthesis.synthesize(store)
