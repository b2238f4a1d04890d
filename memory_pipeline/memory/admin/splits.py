"""Untangling projects that repositories of the same name shared, or that divided one repository.

A repository's own project gets a copy of what the repository may have stored in the other project,
which is left unchanged.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from memory_pipeline.config.projects.checkouts import Split
from memory_pipeline.config.projects.names import default_project_name
from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.domain.fold import fold
from memory_pipeline.domain.lessons import LESSON, SUMMARY, Lesson
from memory_pipeline.domain.records import Document, Root
from memory_pipeline.log import LogEntry
from memory_pipeline.log.file_log import timestamp
from memory_pipeline.memory.results import FileProblem
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.transfer.importer import merge_knowledge
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import clean, stored_path


def copy_split(store: Store, split: Split) -> None:
    """Copy a repository's notes and lessons from the project that it used before into its own."""
    registry = store.registry()

    @cache
    def is_foreign(path: str) -> bool:
        clone = enclosing_repository(Path(stored_path(path))) if path.startswith("/") else None
        is_namesake = clone is not None and default_project_name(clone) == split["source"]
        return bool(clone and is_namesake and registry.project_of(clone.top) != store.project)

    with closing(store.neighbour(split["source"])) as source, disk_faults():
        until = timestamp(registry.since())
        stored = list(source.log.read())
        entries = list(_own_entries(stored, until, is_foreign))
        if entries:
            knowledge = fold(e.decode_event(entry.type, entry.data) for entry in entries)
            merge_knowledge(store, entries, knowledge, [], is_local=True)
            _copy_vectors(source, store)
    registry.note_copied(split)


def split_warnings(store: Store) -> list[FileProblem]:
    """Return a warning for each unresolved mix-up of this project with another repository."""
    warnings = []
    for split in store.registry().splits():
        source, project = split["source"], split["project"]
        if store.project not in (source, project):
            continue
        done = "has a copy" if split["is_copied"] else "will get a copy"
        reason = (
            f"its notes and lessons may have been mixed into project {source}. Its own project, "
            f"{project}, {done} of them, and of any there whose origin is unknown. Forget or "
            f"unlearn what is out of place, then run `mem project {store.project}` to end this "
            "warning"
        )
        warnings.append(FileProblem(clean(split["top"]), reason))
    return warnings


def _own_entries(
    entries: list[LogEntry], until: str, is_foreign: Callable[[str], bool]
) -> Iterator[LogEntry]:
    """Yield the events to copy: all removals, and this repository's events up to `until`."""
    events = [(entry, e.decode_event(entry.type, entry.data)) for entry in entries]
    removals = (e.Purged, e.RecordForgotten)
    events = [pair for pair in events if pair[0].time <= until or isinstance(pair[1], removals)]
    earlier = fold(event for _, event in events)
    lessons = {id for id, known in earlier.lessons.items() if is_foreign(known.lesson.checkout)}

    def is_own(document: Document) -> bool:
        if document.key.startswith(SUMMARY) or document.key.removeprefix(LESSON) in lessons:
            return False
        return not is_foreign(document.path or "")

    texts = {
        id
        for _, event in events
        if isinstance(event, e.DocumentLearned) and is_own(event.document)
        for id in event.document.record_ids()
    }
    for entry, event in events:
        match event:
            case e.TextStored(id):
                is_kept = id in texts
            case e.DocumentLearned(document):
                is_kept = is_own(document)
            case e.LessonLearned(Lesson(id)):
                is_kept = id not in lessons
            case e.RootLearned(Root(path=path)):
                is_kept = not is_foreign(path)
            case _:
                is_kept = True
        if is_kept:
            yield entry


def _copy_vectors(source: Store, store: Store) -> None:
    model = store.embedder.name
    with source.reading() as theirs, store.writing() as ours:
        if (used := theirs.model()) and used[0] == model and ours.model() in (None, used):
            ours.add_vectors(model, theirs.vectors([*ours.pending_keys()]))
