"""A person's word on a lesson: another fix in its place, or none."""

from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import ConflictError, InputError, UnknownIdError
from memory_pipeline.domain.lessons import Lesson, lesson_id
from memory_pipeline.index import Index
from memory_pipeline.memory.lessons.signing import writing_lessons
from memory_pipeline.memory.lessons.synthesis import refresh_summaries
from memory_pipeline.memory.lessons.teaching import add_lesson, parse_fix
from memory_pipeline.memory.store import Store


def correct(store: Store, id: str, fix: str, *, keep_changes: bool) -> str:
    """Supersede a lesson by one for the same error, which earns its own outcomes. Gives its id."""
    fix = parse_fix(fix)
    with writing_lessons(store) as index:
        old = _live(index, id)
        new = replace(old, fix=fix, is_from_agent=False)
        if not keep_changes:
            new = replace(new, commands=(), files=(), diff="", command="", runs=())
            new = replace(new, correction=None, needs=())
        if new == old:
            raise InputError("That is the fix as it stands. Change it, or leave it.")
        # With the log's position, so that a correction that was undone can be made again.
        new = replace(new, id=lesson_id(id, fix, index.position().chain))
        add_lesson(store, index, new, supersedes=id)
        refresh_summaries(store, index, old.tool)
    return new.id


def retire(store: Store, id: str) -> None:
    with writing_lessons(store) as index:
        lesson = _live(index, id)
        store.commit(index, [e.LessonRetired(id)])
        refresh_summaries(store, index, lesson.tool)


def _live(index: Index, id: str) -> Lesson:
    if not (found := index.lessons.get(id)):
        raise UnknownIdError(f"There is no lesson {id!r:.80}.")
    if state := index.catalog.hidden(id):
        raise ConflictError(f"This lesson has been {state} meanwhile, so nothing was changed.")
    return found.lesson
