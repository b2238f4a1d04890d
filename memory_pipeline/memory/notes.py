"""Add notes that come from a caller rather than from files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from memory_pipeline.config.locations import GLOBAL
from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import InputError, UnknownIdError
from memory_pipeline.domain.records import ID_LENGTH, KEPT_OUT
from memory_pipeline.index import Catalog
from memory_pipeline.memory.curation import resolve
from memory_pipeline.memory.ingest import SNAPSHOT_FROM, chunk_limits, new_events
from memory_pipeline.memory.purge.drafts import draft_filter
from memory_pipeline.memory.results import Added
from memory_pipeline.memory.similar import near_duplicates
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.vectors import ON_THE_SIDE, embed_pending, require_same_model
from memory_pipeline.redaction import masking
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.sources.documents import Draft, draft_note
from memory_pipeline.sources.note_validation import Note, parse_note
from memory_pipeline.system import progress


def parse_notes(items: Iterable[Mapping[str, object]]) -> list[Note]:
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise InputError("Give a list of notes, each a mapping with the key 'text'.")
    notes = []
    for number, item in enumerate(items, 1):
        try:
            notes.append(parse_note(item))
        except InputError as error:
            raise InputError(f"Note {number}: {error} No note was added.") from None
    return notes


def add_note(store: Store, note: Note, supersedes: str | None) -> Added:
    """Store one note, and point out its near-duplicates."""
    outdated = None if supersedes is None else _resolve_here(store, supersedes)
    [draft] = _drafts(store, [note])
    [added] = _store(store, [draft], outdated)
    if added.forgotten or note.level == "L0":
        return added
    with store.reading() as index:
        return replace(added, similar=near_duplicates(draft, index))


def add_notes(store: Store, notes: Sequence[Note]) -> list[Added]:
    """Store notes in one batch, all or none."""
    return _store(store, _drafts(store, notes), None) if notes else []


def _drafts(store: Store, notes: Sequence[Note]) -> list[Draft]:
    with store.reading() as index:
        require_same_model(store, index)
    limits = chunk_limits(store, store.settings.chunk_size)
    cleaned = draft_filter(store)
    with masking(known_secrets()):
        return [cleaned(draft_note(note, limits)) for note in progress.tracked("Reading", notes)]


def _store(store: Store, drafts: Sequence[Draft], outdated: str | None) -> list[Added]:
    with store.writing() as index:
        ids = dict.fromkeys(id for draft in drafts for id in (_id(draft), *draft.texts))
        states = {id: _state(index.catalog, id) for id in ids}
        events = new_events(drafts, index.catalog)
        # To add a superseded text again is to go back to it. A forgotten one needs `--undo`.
        events += [e.RecordRestored(id) for id, state in states.items() if state == "superseded"]
        if outdated:
            events += _supersession(outdated, drafts[0], index.catalog)
        store.commit(index, events)
    passages = sum(len(draft.document.chunks) for draft in drafts)
    degraded = embed_pending(store, passages + ON_THE_SIDE)
    new = {id for id, state in states.items() if state not in ("live", *KEPT_OUT)}
    if len(new) >= SNAPSHOT_FROM:
        from memory_pipeline.memory.snapshotting import refresh_snapshot

        refresh_snapshot(store)
    results = []
    for draft in drafts:
        forgotten = states[_id(draft)] in KEPT_OUT
        created = not (forgotten or new.isdisjoint(draft.texts))
        digest = draft.document.digest
        results.append(Added(_id(draft), digest, created, forgotten, draft.secrets, degraded))
        new.difference_update(draft.texts)
    return results


def _id(note: Draft) -> str:
    return note.document.digest[:ID_LENGTH]


def _state(catalog: Catalog, id: str) -> str | None:
    stored = catalog.record(id)
    return catalog.hidden(id) or ("live" if stored and stored.occurrences else None)


def _resolve_here(store: Store, id: str) -> str:
    try:
        return resolve([store], id).id
    except UnknownIdError as error:
        hint = f" If it is one of {GLOBAL}'s, pass `--project {GLOBAL}`."
        raise UnknownIdError(f"{error}{hint * (store.project != GLOBAL)}") from None


def _supersession(outdated: str, successor: Draft, catalog: Catalog) -> list[e.Event]:
    id = _id(successor)
    if outdated == id:
        raise InputError("A note cannot supersede itself: its text is the same.")
    if (why := catalog.hidden(id)) in KEPT_OUT:
        raise InputError(f"This text was {why}. Run `mem forget {id} --undo` first.")
    stays = outdated in successor.texts or catalog.hidden(outdated)
    return [] if stays else [e.RecordSuperseded(outdated, id)]
