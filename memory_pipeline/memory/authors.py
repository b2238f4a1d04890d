"""Forget all that one author brought into a project."""

from collections.abc import Iterable
from typing import NamedTuple

from memory_pipeline.errors import InputError, suggestion
from memory_pipeline.log import Entry
from memory_pipeline.memory.lessons.synthesis import refresh_summaries
from memory_pipeline.memory.results import AuthorForgotten
from memory_pipeline.memory.store import Store
from memory_pipeline.records import events as e
from memory_pipeline.records.lessons import LESSON, SUMMARY


class Authorship(NamedTuple):
    first: dict[str, str]
    """By id, who wrote it first. To learn a file after an edit claims only what is new in it."""
    swept: dict[str, str | None]
    """By id, the author with all of whose records it was last forgotten."""


def forget_author(store: Store, author: str, *, undo: bool) -> AuthorForgotten:
    """An undo brings back only what this took, and not what was forgotten on its own."""
    if store.is_empty():
        raise _unknown(store, author, ())
    with store.writing() as index:
        first, swept = _authorship(store.log.read())
        theirs = [id for id, name in first.items() if name == author]
        if not theirs:
            raise _unknown(store, author, first.values())
        hidden = index.catalog.hidden
        if undo:
            ids = [id for id in theirs if hidden(id) == "forgotten" and swept[id] == author]
            store.commit(index, [e.RecordRestored(id) for id in ids])
        else:
            ids = [id for id in theirs if not hidden(id)]
            store.commit(index, [e.RecordForgotten(id, author) for id in ids])
        for tool in {one.lesson.tool for one in map(index.lessons.get, ids) if one}:
            refresh_summaries(store, index, tool)
    return AuthorForgotten(author, store.project, "restored" if undo else "forgotten", ids)


def _authorship(entries: Iterable[Entry]) -> Authorship:
    found = Authorship({}, {})
    for entry in entries:
        ids = []
        match e.decode_event(entry.type, entry.data):
            case e.DocumentLearned(document) if not document.key.startswith((LESSON, SUMMARY)):
                ids = document.record_ids()
            case e.LessonLearned(lesson):
                ids = [lesson.id]
            case e.RecordForgotten(id, all_of):
                found.swept[id] = all_of
        author = e.author_of(entry.data) if ids else ""
        for id in ids:
            found.first.setdefault(id, author)
    return found


def _unknown(store: Store, author: str, known: Iterable[str]) -> InputError:
    hint = suggestion(str(author), names) if (names := set(known)) else ""
    return InputError(
        f"Project {store.project} has nothing by the author {author!r}. {hint}".strip()
    )
