"""List the lessons that apply in a project, and promote a lesson to all of the user's projects."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from memory_pipeline.config.locations import home_owner
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import InputError, UnknownIdError, suggestion
from memory_pipeline.domain.lessons import ADVICE, KINDS, Kind
from memory_pipeline.memory.lessons import index_access
from memory_pipeline.memory.lessons.cross_project_reader import (
    LessonReader,
    ProjectLesson,
    is_private,
)
from memory_pipeline.memory.lessons.results import LessonList, ListedLesson, Scope
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.failure import summary_of


def applicable_lessons(stores: Sequence[Store], kinds: Sequence[Kind]) -> list[ProjectLesson]:
    """Return the live lessons of some kinds, from the stores and from the user's other projects."""
    found = []
    for store in (store for store in stores if not store.is_empty()):
        with index_access.reading_lessons(store) as index:
            lessons = index.lessons.of_kinds(kinds)
        found += [ProjectLesson(store.project, signed) for signed in lessons]
    index_access.update_neighbour_indexes(stores[0])
    foreign = LessonReader.of(stores[0]).foreign_advice()
    return [*found, *(known for known in foreign if known.signed.grading.kind in kinds)]


def list_lessons(
    stores: Sequence[Store], kind: str | None, checkout: str | None, *, everything: bool
) -> LessonList:
    """List lessons, most seen first. `everything` adds stale, retired and non-advice (`work`)."""
    kinds = [parse_kind(kind)] if kind is not None else KINDS if everything else ADVICE
    found = applicable_lessons(stores, kinds)
    listed = as_listed(found, checkout, stores[0])
    for store in stores if everything else ():
        retired = as_listed(_retired(store, kinds), checkout, store)
        listed += (replace(lesson, retired=True) for lesson in retired)
    listed.sort(key=lambda lesson: (lesson.kind == "work", -lesson.seen, -lesson.confidence))
    if everything:
        return LessonList(listed)
    # Separately stored lessons may be classified into the same advice.
    distinct: dict[tuple[str, str], ListedLesson] = {}
    for lesson in (lesson for lesson in listed if not lesson.stale):
        distinct.setdefault((lesson.summary, lesson.fix), lesson)
    return LessonList(list(distinct.values()))


def parse_kind(name: object) -> Kind:
    for kind in KINDS:
        if kind == str(name).strip().lower():
            return kind
    raise InputError(f"{str(name)[:40]!r} is not a kind of lesson. {suggestion(str(name), KINDS)}")


def as_listed(
    lessons: Iterable[ProjectLesson], checkout: str | None, store: Store
) -> list[ListedLesson]:
    """Convert lessons to list entries, with their scope and staleness in the store's project."""
    is_shared = LessonReader.of(store).is_shared()
    return [_listed(known, checkout, _scope(known, store, is_shared)) for known in lessons]


def _listed(known: ProjectLesson, checkout: str | None, scope: Scope) -> ListedLesson:
    signed, standing = known.signed, known.signed.standing
    return ListedLesson(
        id=known.id,
        kind=signed.grading.kind,
        summary=summary_of(signed.causes),
        fix=known.fix,
        scope=scope,
        seen=standing.seen,
        worked=standing.worked,
        failed=standing.failed,
        confidence=signed.confidence,
        project=known.project,
        stale=standing.is_stale or known.lacks_a_file(checkout),
        retired=False,
        harm=signed.grading.harm,
    )


def promote(store: Store, id: str, *, undo: bool) -> ListedLesson:
    """Make a lesson apply in all of the user's projects, or with `undo`, reverse that."""
    if store.caller.id != home_owner().id:
        raise InputError("Only the owner of a home can make a lesson apply in its other projects.")
    if not undo and store.project != GLOBAL and LessonReader.of(store).is_shared():
        raise InputError(
            f"Project {store.project} is a team's, so its lessons stay in it. To have this advice "
            "everywhere, give it to `mem teach --project global`."
        )
    with index_access.writing_lessons(store) as index:
        if not (signed := index.lessons.get(id)):
            raise UnknownIdError(f"{id} is a note, and only a lesson can be promoted.")
        if not undo and (state := index.catalog.hidden(id)):
            raise InputError(f"Lesson {id} was {state}. `mem forget {id} --undo` brings it back.")
        if not (undo or signed.is_advice):
            raise InputError(
                f"Lesson {id} is work, and not advice. To advise it, `mem teach` it in your own "
                "words, and promote that."
            )
        if signed.standing.is_promoted == undo:
            store.commit(index, [e.LessonPromoted(id, not undo)])
        known = ProjectLesson(store.project, index.lessons.get(id) or signed)
    return as_listed([known], None, store)[0]


def _retired(store: Store, kinds: Sequence[Kind]) -> list[ProjectLesson]:
    with index_access.reading_lessons(store) as index:
        lessons = index.lessons.of_kinds(kinds, hidden=True)
        found = (ProjectLesson(store.project, signed) for signed in lessons)
        return [known for known in found if index.catalog.hidden(known.id) == "retired"]


def _scope(known: ProjectLesson, store: Store, is_shared: bool) -> Scope:
    signed, is_open = known.signed, not is_private(known.project, store.settings.private_projects)
    is_portable = signed.standing.is_promoted or (signed.grading.portable_fix and is_open)
    is_global = known.project == GLOBAL or (is_portable and not is_shared)
    return "global" if signed.is_advice and is_global else "project"
