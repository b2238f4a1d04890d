"""Add notes that come from a caller rather than from files."""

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
from memory_pipeline.memory.ingest.pipeline import SNAPSHOT_THRESHOLD, chunk_limits, new_events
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

_NEAR = 0.8
"""The cosine from which the default model's texts are mostly about the same fact."""

_MOST = 3
_CANDIDATES = 12
_MOST_CHUNKS = 32
_REPLACEABLE = Filter(("L1", "L2"))

MAX_SCANNED_PASSAGES = 20_000
"""Among more passages, a scan of all vectors would make an `add` slower as the project grows."""
_MOST_MATCHED = 500


def near_duplicates(note: Draft, index: Index) -> list[Similar]:
    """The nearest first. The note's stored vectors are used, so without them there are none."""
    places = note.document.occurrences()
    if len(places) > _MOST_CHUNKS:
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
            for id, parts in _wholes(found.record, index.catalog):
                records[id] = parts
                # One chunk that is alike does not make a long note a duplicate.
                best[id] = max(best.get(id, 0), cosine / max(len(parts), len(places)))
        scores |= {id: scores.get(id, 0) + share for id, share in best.items()}
    scores.pop(note.document.digest[:ID_LENGTH], None)
    return [
        Similar(id, _text(records[id], index.catalog), round(score, 4), _file(id, index.catalog))
        for id, score in sorted(scores.items(), key=lambda pair: -pair[1])[:_MOST]
        if score >= _NEAR
    ]


def _neighbours(text: str, vector: NDArray[np.float32], index: Index) -> list[Passage]:
    """The nearest passages or, in a large project, those that share the text's rarest terms."""
    if index.size().passages <= MAX_SCANNED_PASSAGES:
        return index.finder.nearest(vector, _REPLACEABLE, _CANDIDATES)
    terms = list(dict.fromkeys(passage_terms("", text)))
    held = index.finder.frequencies(terms, max_count=_MOST_MATCHED)
    shared = sorted((term for term in held if held[term] > 1), key=held.__getitem__)
    affordable = sum(total <= _MOST_MATCHED for total in accumulate(map(held.__getitem__, shared)))
    return index.finder.matching(shared[:affordable], _REPLACEABLE, _CANDIDATES)


def _wholes(record: str, catalog: Catalog) -> Iterator[tuple[str, list[str]]]:
    """What may be superseded in a record's name: itself, or a long note. Each with its records."""
    stored = catalog.record(record)
    for place in stored.occurrences if stored else ():
        if _REPLACEABLE.admits(place) and not place.document.startswith((LESSON, SUMMARY)):
            document = catalog.document(place.document)
            if document and (id := document.own_id()):
                yield id, document.record_ids()
            else:
                yield record, [record]


def _text(records: list[str], catalog: Catalog) -> str:
    return "\n\n".join(stored.text for stored in map(catalog.record, records) if stored)


def _file(id: str, catalog: Catalog) -> str | None:
    stored = catalog.record(id)
    documents = (
        catalog.document(place.document) for place in (stored.occurrences if stored else ())
    )
    return next((document.path for document in documents if document and document.path), None)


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
    degraded = embed_pending(store, passages + MAX_INLINE_EMBEDS)
    new = {id for id, state in states.items() if state not in ("live", *KEPT_OUT)}
    if len(new) >= SNAPSHOT_THRESHOLD:
        from memory_pipeline.memory.admin.snapshots import refresh_snapshot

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
