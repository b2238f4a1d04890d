"""`add`: store notes that a caller passes as text, and find their near-duplicates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import InputError, UnknownIdError
from memory_pipeline.domain.lessons import LESSON, SUMMARY
from memory_pipeline.domain.records import ID_LENGTH, KEPT_OUT, passage, sha256
from memory_pipeline.index import Catalog, Filter, Index, Passage
from memory_pipeline.index.bm25_terms import passage_terms
from memory_pipeline.memory.ingest.pipeline import (
    SNAPSHOT_THRESHOLD,
    chunk_limits,
    new_events,
    take_snapshot,
)
from memory_pipeline.memory.ingest.vectors import (
    MAX_INLINE_EMBEDS,
    embed_pending,
    require_same_model,
)
from memory_pipeline.memory.purge.masking import draft_filter
from memory_pipeline.memory.results import Added, Similar
from memory_pipeline.memory.search.records import resolve
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import masking
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.sources.documents import Draft, draft_note
from memory_pipeline.sources.note_validation import Note, parse_note
from memory_pipeline.system import progress

_MIN_COSINE = 0.8
"""With the default model, two texts this similar usually state the same fact."""

_MAX_SIMILAR = 3
_CANDIDATES = 12
_MAX_CHUNKS = 32
_REPLACEABLE = Filter(("L1", "L2"))

MAX_SCANNED_PASSAGES = 20_000
"""Above this size, near-duplicates are found by words, so that `add` stays fast."""
_MAX_MATCHED = 500


def add_note(store: Store, note: Note, supersedes: str | None) -> Added:
    """Store one note, and report the stored notes that nearly duplicate it."""
    outdated = None if supersedes is None else _resolve_here(store, supersedes)
    [draft] = _drafts(store, [note])
    [added] = _store_drafts(store, [draft], outdated)
    if added.forgotten or note.level == "L0":
        return added
    with store.reading() as index:
        return replace(added, similar=near_duplicates(draft, index))


def add_notes(store: Store, notes: Sequence[Note]) -> list[Added]:
    """Store several notes atomically."""
    return _store_drafts(store, _drafts(store, notes), None) if notes else []


def parse_notes(mappings: Iterable[Mapping[str, object]]) -> list[Note]:
    """Validate a list of note mappings. An error gives the number of the bad note."""
    if isinstance(mappings, str | Mapping) or not isinstance(mappings, Iterable):
        raise InputError("Give a list of notes, each a mapping with the key 'text'.")
    notes = []
    for number, mapping in enumerate(mappings, 1):
        try:
            notes.append(parse_note(mapping))
        except InputError as error:
            raise InputError(f"Note {number}: {error} No note was added.") from None
    return notes


def _drafts(store: Store, notes: Sequence[Note]) -> list[Draft]:
    with store.reading() as index:
        require_same_model(store, index)
    limits = chunk_limits(store, store.settings.chunk_size)
    mask_purged = draft_filter(store)
    with masking(known_secrets()):
        return [
            mask_purged(draft_note(note, limits)) for note in progress.tracked("Reading", notes)
        ]


def _store_drafts(store: Store, drafts: Sequence[Draft], outdated: str | None) -> list[Added]:
    """Log and embed drafted notes. The first one supersedes the record `outdated`, if given."""
    with store.writing() as index:
        ids = dict.fromkeys(id for draft in drafts for id in (_note_id(draft), *draft.texts))
        states = {id: _state(index.catalog, id) for id in ids}
        events = new_events(drafts, index.catalog)
        # Adding a superseded text again restores it. A forgotten text needs `--undo`.
        events += [e.RecordRestored(id) for id, state in states.items() if state == "superseded"]
        if outdated:
            events += _supersession(outdated, drafts[0], index.catalog)
        store.commit(index, events)
    passages = sum(len(draft.document.chunks) for draft in drafts)
    degraded = embed_pending(store, passages + MAX_INLINE_EMBEDS)
    new = {id for id, state in states.items() if state not in ("live", *KEPT_OUT)}
    if len(new) >= SNAPSHOT_THRESHOLD:
        take_snapshot(store)
    results = []
    for draft in drafts:
        forgotten = states[_note_id(draft)] in KEPT_OUT
        created = not (forgotten or new.isdisjoint(draft.texts))
        digest = draft.document.digest
        results.append(Added(_note_id(draft), digest, created, forgotten, draft.secrets, degraded))
        new.difference_update(draft.texts)
    return results


def _note_id(note: Draft) -> str:
    return note.document.digest[:ID_LENGTH]


def _state(catalog: Catalog, id: str) -> str | None:
    stored = catalog.record(id)
    return catalog.hidden(id) or ("live" if stored and stored.occurrences else None)


def _resolve_here(store: Store, id: str) -> str:
    """Expand an id prefix within this project alone, without searching `global`."""
    try:
        return resolve([store], id).id
    except UnknownIdError as error:
        hint = f" If it is one of {GLOBAL}'s, pass `--project {GLOBAL}`."
        raise UnknownIdError(f"{error}{hint * (store.project != GLOBAL)}") from None


def _supersession(outdated: str, successor: Draft, catalog: Catalog) -> list[e.Event]:
    """Return the event by which a note supersedes a record, unless the note contains it."""
    id = _note_id(successor)
    if outdated == id:
        raise InputError("A note cannot supersede itself: its text is the same.")
    if (why := catalog.hidden(id)) in KEPT_OUT:
        raise InputError(f"This text was {why}. Run `mem forget {id} --undo` first.")
    stays = outdated in successor.texts or catalog.hidden(outdated)
    return [] if stays else [e.RecordSuperseded(outdated, id)]


def near_duplicates(note: Draft, index: Index) -> list[Similar]:
    """Return the stored notes most similar to a new one, nearest first.

    The comparison uses the new note's stored vectors, so nothing is found if it has none yet.
    """
    places = note.document.occurrences()
    if len(places) > _MAX_CHUNKS:
        return []
    passages = (passage(place.title, note.texts[place.record]) for place in places)
    texts = {sha256(text): text for text in passages}
    scores: dict[str, float] = {}
    records: dict[str, list[str]] = {}
    for key, stored in index.vectors(list(texts)).items():
        vector = np.frombuffer(stored, "<f4")
        best: dict[str, float] = {}
        for found in _neighbours(texts[key], vector, index):
            cosine = float(np.frombuffer(found.vector, "<f4") @ vector) if found.vector else 0
            for id, parts in _supersedable(found.record, index.catalog):
                records[id] = parts
                # One similar chunk does not make a long note a duplicate.
                best[id] = max(best.get(id, 0), cosine / max(len(parts), len(places)))
        scores |= {id: scores.get(id, 0) + share for id, share in best.items()}
    scores.pop(note.document.digest[:ID_LENGTH], None)
    return [
        Similar(
            id,
            _joined_text(records[id], index.catalog),
            round(score, 4),
            _source_file(id, index.catalog),
        )
        for id, score in sorted(scores.items(), key=lambda pair: -pair[1])[:_MAX_SIMILAR]
        if score >= _MIN_COSINE
    ]


def _neighbours(text: str, vector: NDArray[np.float32], index: Index) -> list[Passage]:
    """Return the passages nearest to a vector or, in a large project, those sharing rare terms."""
    if index.size().passages <= MAX_SCANNED_PASSAGES:
        return index.finder.nearest(vector, _REPLACEABLE, _CANDIDATES)
    terms = list(dict.fromkeys(passage_terms("", text)))
    held = index.finder.frequencies(terms, max_count=_MAX_MATCHED)
    shared = sorted((term for term in held if held[term] > 1), key=held.__getitem__)
    affordable = sum(total <= _MAX_MATCHED for total in accumulate(map(held.__getitem__, shared)))
    return index.finder.matching(shared[:affordable], _REPLACEABLE, _CANDIDATES)


def _supersedable(record: str, catalog: Catalog) -> Iterator[tuple[str, list[str]]]:
    """Yield the id and records of each note that holds a record, or else the record itself."""
    stored = catalog.record(record)
    for place in stored.occurrences if stored else ():
        if _REPLACEABLE.admits(place) and not place.document.startswith((LESSON, SUMMARY)):
            document = catalog.document(place.document)
            if document and (id := document.own_id()):
                yield id, document.record_ids()
            else:
                yield record, [record]


def _joined_text(records: list[str], catalog: Catalog) -> str:
    return "\n\n".join(stored.text for stored in map(catalog.record, records) if stored)


def _source_file(id: str, catalog: Catalog) -> str | None:
    stored = catalog.record(id)
    documents = (
        catalog.document(place.document) for place in (stored.occurrences if stored else ())
    )
    return next((document.path for document in documents if document and document.path), None)
