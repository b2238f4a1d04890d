"""The tasks that keep lessons up to date."""

from memory_pipeline.memory.capture import lesson_extraction
from memory_pipeline.memory.lessons import summaries
from memory_pipeline.memory.store import Store
from tasks.stage import stage


@stage
def resolve(store: Store) -> int:
    return len(lesson_extraction.resolve([store]).lessons)


@stage
def synthesize(store: Store) -> int:
    return summaries.synthesize(store)
