"""Keep the index's causes and gradings in step with the algorithm and with the project's rules."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from memory_pipeline.config.locations import home_owner
from memory_pipeline.domain.errors import DiskError, PoimenError, disk_faults
from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.index import Index
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.memory.lessons.classification.classifier import rules_of, sign_lessons
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures import VERSION


def project_rules(store: Store) -> tuple[Rule, ...]:
    with store.reading() as index:
        return rules_of(index)


@contextmanager
def answering_lessons(store: Store) -> Iterator[Index]:
    """`Store.answering`, with every lesson signed."""
    while True:
        with store.answering() as index:
            if not index.lessons.unsigned(VERSION, 1):
                yield index
                return
        try:
            with writing_lessons(store):
                pass
        except DiskError:
            break
    with disk_faults(), store.without_writing(in_memory=True) as index:
        sign_lessons(index)
        yield index


@contextmanager
def reading_lessons(store: Store) -> Iterator[SqliteIndex]:
    """`Store.reading`, with every lesson signed."""
    with answering_lessons(store.embedded()) as index:
        assert isinstance(index, SqliteIndex)
        yield index


@contextmanager
def writing_lessons(store: Store) -> Iterator[Index]:
    """`Store.writing`, with every lesson signed before and after."""
    with store.writing() as index:
        if sign_lessons(index):  # A summary may advise what is no longer advice.
            from memory_pipeline.memory.lessons.summaries import refresh_all_summaries

            refresh_all_summaries(store.used_by(home_owner()), index)
        yield index
        sign_lessons(index)


@contextmanager
def writing_lessons_of(stores: Sequence[Store], project: str) -> Iterator[tuple[Store, Index]]:
    """`writing_lessons`, for one of these stores or for another project of their home."""
    with ExitStack() as opened:
        store = next((store for store in stores if store.project == project), None)
        store = store or opened.enter_context(closing(stores[0].neighbour(project)))
        yield store, opened.enter_context(writing_lessons(store))


def update_indexes(stores: Iterable[Store]) -> None:
    """Bring indexes up to date, for those who read them as they stand."""
    for store in (store for store in stores if not store.is_empty()):
        with reading_lessons(store):
            pass


def update_neighbour_indexes(store: Store) -> None:
    """Mend the indexes that lessons may travel from. A fault in one is that project's own."""
    for name in LessonReader.of(store).neighbours():
        with suppress(PoimenError), closing(store.neighbour(name)) as neighbour:
            update_indexes([neighbour])
