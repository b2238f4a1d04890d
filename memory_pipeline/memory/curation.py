"""Show and forget what an id names: one record, a long note, a lesson or a captured run."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import (
    InputError,
    UnknownIdError,
    ambiguous_id_error,
    disk_faults,
)
from memory_pipeline.domain.records import ID_LENGTH, KEPT_OUT, Document, Occurrence, sha256
from memory_pipeline.index import Catalog, Index, StoredRecord
from memory_pipeline.log.file_log import timestamp
from memory_pipeline.memory.lessons.reader import LessonReader
from memory_pipeline.memory.lessons.signing import answering_lessons
from memory_pipeline.memory.lessons.synthesis import refresh_summaries
from memory_pipeline.memory.purge.tombstones import purged_parts
from memory_pipeline.memory.results import (
    Forgotten,
    HistoryEntry,
    Shown,
    ShownLesson,
    ShownOccurrence,
)
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures import signature_of

_ID = re.compile(r"[0-9a-f]{4,64}")


class Target(NamedTuple):
    store: Store
    id: str
    records: list[str]
    digest: str


def resolve(stores: Sequence[Store], given: str) -> Target:
    """What an id, or its first few characters, names in the first store that knows it."""
    prefix = str(given).strip().lower()
    if not _ID.fullmatch(prefix):
        raise InputError(f"{str(given)[:70]!r} is not an id. Give 4 or more of its characters.")
    for store in stores:
        with store.reading() as index:
            found = index.catalog.resolve(prefix[:ID_LENGTH])
        if len(found) > 1:
            raise ambiguous_id_error(prefix, (digest[:ID_LENGTH] for digest in found))
        for digest, records in found.items():
            return Target(store, digest[:ID_LENGTH], records, digest)
    travelled = LessonReader.of(stores[0]).foreign_advice()
    if origin := next((known.project for known in travelled if known.id.startswith(prefix)), None):
        raise UnknownIdError(f"Lesson {prefix} is of project {origin}. Add `--project {origin}`.")
    projects = " or ".join(store.project for store in stores)
    raise UnknownIdError(f"There is no record {prefix} in project {projects}.")


def show(stores: Sequence[Store], id: str) -> Shown:
    try:
        return show_record(resolve(stores, id))
    except UnknownIdError:
        if shown := _show_run(stores[0], id.strip().lower()):
            return shown
        raise


def _show_run(store: Store, prefix: str) -> Shown | None:
    from memory_pipeline.memory.capture.journal import Journal

    with disk_faults():
        run = Journal(store).run(prefix)
    if run is None:
        return None
    text = f"$ {run.command}\n{run.evidence}".rstrip()
    history = [HistoryEntry(0, timestamp(run.time), run.verdict, f"exit status {run.exit}")]
    place = (run.summary, run.checkout, [run.checkout])
    return Shown(
        run.id, sha256(text), store.project, "captured", text, *place, "L0", [], {}, [], history
    )


def show_record(target: Target) -> Shown:
    lesson = _evidence(target)
    with target.store.answering() as index:
        catalog = index.catalog
        parts = _parts(target, catalog)
        document = cache(catalog.document)
        occurrences = [place for part in parts for place in part.occurrences]
        places = [_shown(place, document(place.document)) for place in occurrences]
        changes = {change for id in (target.id, *target.records) for change in catalog.history(id)}
        state = _state(target, catalog)
    first = places[0] if places else None
    return Shown(
        id=target.id,
        sha256=target.digest,
        project=target.store.project,
        state=state,
        text="\n\n".join(part.text for part in parts),
        title=first.title if first else "",
        source=first.source if first else "",
        sources=list(dict.fromkeys(place.source for place in places if place.source)),
        level=first.level if first else None,
        tags=first.tags if first else [],
        meta=first.meta if first else {},
        occurrences=places,
        history=[HistoryEntry(*change) for change in sorted(changes)],
        lesson=lesson,
    )


def _evidence(target: Target) -> ShownLesson | None:
    with answering_lessons(target.store) as index:
        found = index.lessons.get(target.id)
    if found is None:
        return None
    lesson, standing = found.lesson, found.standing
    return ShownLesson(
        signature=signature_of(found.causes),
        tool=lesson.tool,
        fix=lesson.fix,
        confidence=found.confidence,
        command=lesson.command,
        commands=list(lesson.commands),
        files=list(lesson.files),
        diff=lesson.diff,
        dead_ends=list(lesson.dead_ends),
        evidence=lesson.evidence,
        runs=list(lesson.runs),
        outcomes=list(standing.outcomes),
        worked=standing.worked,
        failed=standing.failed,
        kind=found.grading.kind,
        seen=standing.seen,
        is_promoted=standing.is_promoted,
        harm=found.grading.harm,
    )


def forget(target: Target, *, undo: bool) -> Forgotten:
    store = target.store
    with store.writing() as index:
        hidden = index.catalog.hidden
        events: list[e.Event] = []
        twins = _twins(index, target.id)
        if undo:
            parts = purged_parts(store.log, target.id) if hidden(target.id) == "purged" else []
            ids = dict.fromkeys([target.id, *target.records, *parts])
            ids |= {id: None for id in twins if hidden(id) == "forgotten"}
            events += [e.RecordRestored(id) for id in ids if hidden(id)]
        elif hidden(target.id) not in KEPT_OUT:
            events.append(e.RecordForgotten(target.id))
            events += [e.RecordForgotten(id) for id in twins if not hidden(id)]
        store.commit(index, events)
        if events and (found := index.lessons.get(target.id)):
            refresh_summaries(store, index, found.lesson.tool)
        state = _state(target, index.catalog)
    return Forgotten(target.id, store.project, state, changed=bool(events))


def _twins(index: Index, id: str) -> list[str]:
    """Return the other observed lessons whose grading gives the same advice for the same error."""
    if not ((own := index.lessons.get(id)) and own.is_advice and own.lesson.is_observed):
        return []
    return [
        rival.lesson.id
        for rival in index.lessons.with_cause_keys(sorted(own.keys()), hidden=True)
        if rival.lesson.is_observed and rival.lesson.id != id
        if (rival.keys(), rival.grading.fix) == (own.keys(), own.grading.fix)
    ]


def _parts(target: Target, catalog: Catalog) -> list[StoredRecord]:
    return list(filter(None, map(catalog.record, target.records)))


def _state(target: Target, catalog: Catalog) -> str:
    if hidden := catalog.hidden(target.id):
        return hidden
    states = [part.state for part in _parts(target, catalog)]
    if not states:  # Its text was purged, and may be learned again.
        return "restored"
    return "live" if "live" in states else states[0]


def _shown(place: Occurrence, document: Document | None) -> ShownOccurrence:
    meta = document.meta if document else {}
    return ShownOccurrence(place.source, place.title, place.level, [*place.tags], place.lines, meta)
