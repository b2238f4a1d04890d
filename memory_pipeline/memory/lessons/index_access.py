"""Open a project's index with every lesson's signature and classification up to date."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from memory_pipeline.config.locations import home_owner
from memory_pipeline.domain.errors import DiskError, PoimenError, disk_faults
from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.index import Index
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.memory.lessons.classification.classifier import rules_of, sign_lessons
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader
from memory_pipeline.memory.lessons.summaries import refresh_summaries
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.failure import VERSION


def project_rules(store: Store) -> tuple[Rule, ...]:
    """Return the signature rules that apply in a project, its own before the built-in ones."""
    with store.reading() as index:
        return rules_of(index)


@contextmanager
def answering_lessons(store: Store) -> Iterator[Index]:
    """Open the index for queries, like `Store.answering`, after analysing any outdated lessons."""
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
    """Open the embedded index, like `Store.reading`, after analysing any outdated lessons."""
    with answering_lessons(store.embedded()) as index:
        assert isinstance(index, SqliteIndex)
        yield index


@contextmanager
def writing_lessons(store: Store) -> Iterator[Index]:
    """Open the index for writing, like `Store.writing`, and analyse lessons before and after."""
    with store.writing() as index:
        if sign_lessons(index):  # A summary may list a lesson that is no longer advice.
            tools = {signed.lesson.tool for signed in index.lessons.live()}
            refresh_summaries(store.used_by(home_owner()), index, *tools)
        yield index
        sign_lessons(index)


@contextmanager
def writing_lessons_of(stores: Sequence[Store], project: str) -> Iterator[tuple[Store, Index]]:
    """Open a named project's index for writing: one of `stores`, or another in their home."""
    with ExitStack() as opened:
        store = next((store for store in stores if store.project == project), None)
        store = store or opened.enter_context(closing(stores[0].neighbour(project)))
        yield store, opened.enter_context(writing_lessons(store))


def update_indexes(stores: Iterable[Store]) -> None:
    """Bring the stores' indexes up to date, for `LessonReader`, which never does so itself."""
    for store in (store for store in stores if not store.is_empty()):
        with reading_lessons(store):
            pass


def update_neighbour_indexes(store: Store) -> None:
    """Update the indexes of the projects that may share lessons with this one; ignore errors."""
    for name in LessonReader.of(store).neighbours():
        with suppress(PoimenError), closing(store.neighbour(name)) as neighbour:
            update_indexes([neighbour])
