"""Compare an index with the pure fold of the log, at the position that the index has reached."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING

import msgspec

from memory_pipeline.domain.errors import StoreError
from memory_pipeline.domain.events import decode_event
from memory_pipeline.domain.fold import Knowledge, Record, fold
from memory_pipeline.domain.records import passage, sha256
from memory_pipeline.index import Index
from memory_pipeline.index.bm25_terms import passage_terms
from memory_pipeline.log.segments import ForeignPositionError
from memory_pipeline.memory.lessons.classification.classifier import analyze_lesson, rules_of
from memory_pipeline.memory.results import Parity
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.failure import VERSION

if TYPE_CHECKING:
    from memory_pipeline.snapshots.snapshot import Snapshot

SAME_VECTOR = 0.999
"""The cosine from which two vectors are the same: runtimes differ in their last bits."""


def check_parity(store: Store, index: Index, snapshot: Snapshot | None = None) -> Parity:
    """With a snapshot, the index's vectors are held to it as well."""
    with index.view():
        knowledge = fold(
            decode_event(e.type, e.data) for e in store.log.read(until=index.position())
        )
        records = knowledge.live_records()
        expected = _contents(knowledge, records)
        missing, extra, changed = _differences(expected, _held(index))
        changed |= _wrong_passages(records, index)
        changed |= _wrong_causes(index)
        if snapshot:
            changed |= _wrong_vectors(records, index, snapshot)
        problems = index.problems()
    extra |= changed - expected.keys()
    changed -= missing | extra
    ok = not (missing or extra or changed or problems)
    return Parity(ok, sorted(missing), sorted(extra), sorted(changed), problems)


def check_drift(store: Store, snapshot: Snapshot | None = None) -> Parity:
    """The live index's parity. One that cannot be read, or is of another log, has none.

    The servers' copy is checked once the embedded index, which it is made from, has passed.
    """
    try:
        drift = Parity()
        if live := store.indexes.open_live():
            with closing(live):
                with store.log.lock():
                    store.catch_up(live)
                drift = check_parity(store, live, snapshot)
        if drift.ok and (replica := store.replica()) and replica.exists():
            from memory_pipeline.index.servers.index import ServerIndex

            return check_parity(store, ServerIndex(replica), snapshot)
        return drift
    except (StoreError, msgspec.DecodeError, TypeError, ValueError) as error:
        return Parity(ok=False, problems=[str(error).splitlines()[0]])


def needs_repair(store: Store) -> bool:
    """Whether to rebuild unasked. To accept a log that has lost events is for a person."""
    store.log.head()  # An index that cannot be opened would hide the loss.
    try:
        with store.answering():
            pass
    except ForeignPositionError:
        raise
    except StoreError:
        return True
    return not check_drift(store, store.snapshot()).ok


def _contents(knowledge: Knowledge, records: dict[str, Record]) -> dict[str, object]:
    roots = {f"root:{key}": root for key, root in knowledge.roots.items()}
    lessons = {
        f"standing:{id}": (one, knowledge.hidden.get(id)) for id, one in knowledge.lessons.items()
    }
    return {**records, **knowledge.documents, **roots, **lessons, "rules": knowledge.rules}


def _held(index: Index) -> Iterator[tuple[str, object]]:
    yield from ((record.id, record) for record in index.catalog.live_records())
    yield from ((document.key, document) for document in index.catalog.documents())
    yield from ((f"root:{root.key}", root) for root in index.catalog.roots())
    for one in index.lessons.all():
        yield f"standing:{one.lesson.id}", (one.standing, index.catalog.hidden(one.lesson.id))
    yield "rules", index.lessons.rules()


def _differences(
    expected: Mapping[str, object], held: Iterable[tuple[str, object]]
) -> tuple[set[str], set[str], set[str]]:
    missing, extra, changed = set(expected), set(), set()
    for name, value in held:
        missing.discard(name)
        if name not in expected:
            extra.add(name)
        elif value != expected[name]:
            changed.add(name)
    return missing, extra, changed


def _wrong_passages(records: dict[str, Record], index: Index) -> set[str]:
    """The records that search would not find by the right terms, or would find though gone."""
    unseen = {(id, place.title) for id, record in records.items() for place in record.occurrences}
    wrong = set()
    for found in index.finder.passages():
        expected = (found.record, found.title) in unseen
        unseen.discard((found.record, found.title))
        if not expected or found.terms != passage_terms(found.title, records[found.record].text):
            wrong.add(found.record)
    return wrong | {id for id, _ in unseen}


def _wrong_causes(index: Index) -> set[str]:
    """The lessons that are signed, but not as their evidence is."""
    rules = rules_of(index)
    waiting = {one.lesson.id for one in index.lessons.unsigned(VERSION, sys.maxsize)}
    signed = (one for one in index.lessons.all() if one.lesson.id not in waiting)
    return {
        f"standing:{one.lesson.id}"
        for one in signed
        if (one.causes, one.grading) != analyze_lesson(one.lesson, rules)
    }


def _wrong_vectors(records: dict[str, Record], index: Index, snapshot: Snapshot) -> set[str]:
    """The records whose vectors differ from the snapshot's, or are lost without being pending."""
    import numpy as np

    held = index.model()
    owners = defaultdict(set)
    for id, record in records.items():
        for title in {place.title for place in record.occurrences}:
            owners[sha256(passage(title, record.text))].add(id)
    pending = index.pending(index.size().pending)
    wrong: set[str] = set()
    for expected in snapshot.read_vectors(held[0]) if held else ():
        stored = index.vectors(list(expected))
        for key in expected.keys() - pending.keys():
            left, right = expected[key], stored.get(key, b"")
            if len(left) != len(right) or not (
                np.frombuffer(left, "<f4") @ np.frombuffer(right, "<f4") >= SAME_VECTOR
            ):
                wrong |= owners[key]
    return wrong
