"""Keep the index's causes in step with the algorithm and with the project's rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from memory_pipeline.index import Index
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.memory.store import Store
from memory_pipeline.records.lessons import Lesson
from memory_pipeline.records.rules import Cause, Rule
from memory_pipeline.signatures import VERSION, Failure
from memory_pipeline.signatures.tools import RULES

_BATCH = 500


def rules_of(index: Index) -> tuple[Rule, ...]:
    """A project's own rules name a tool before the built-in ones do."""
    return (*index.lessons.rules(), *RULES)


def project_rules(store: Store) -> tuple[Rule, ...]:
    with store.reading() as index:
        return rules_of(index)


def causes_of(lesson: Lesson, rules: Sequence[Rule]) -> tuple[Cause, ...]:
    causes = Failure(lesson.evidence, rules).causes
    left = {cause.key for cause in Failure(lesson.remaining, rules).causes}
    return tuple(cause for cause in causes if cause.key not in left) or causes


def sign_lessons(index: Index) -> None:
    rules = rules_of(index)
    while unsigned := index.lessons.unsigned(VERSION, _BATCH):
        index.lessons.sign(
            VERSION, {one.lesson.id: causes_of(one.lesson, rules) for one in unsigned}
        )


@contextmanager
def answering_lessons(store: Store) -> Iterator[Index]:
    """`Store.answering`, with every lesson signed."""
    while True:
        with store.answering() as index:
            if not index.lessons.unsigned(VERSION, 1):
                yield index
                return
        with store.writing() as index:
            sign_lessons(index)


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
        sign_lessons(index)
        yield index
        sign_lessons(index)
