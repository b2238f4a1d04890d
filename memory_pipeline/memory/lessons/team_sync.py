"""The team server's side of lesson sync: accept a client's lessons, and report what has changed."""

import re
import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.codec import rewrite_texts
from memory_pipeline.domain.errors import InputError, disk_faults
from memory_pipeline.domain.lessons import Correction, Lesson, Outcome, Sighting
from memory_pipeline.domain.records import ID_LENGTH
from memory_pipeline.log import START, Position
from memory_pipeline.log.segments import ForeignPositionError
from memory_pipeline.memory.lessons import writer
from memory_pipeline.memory.lessons.index_access import writing_lessons
from memory_pipeline.memory.operations.payloads import LessonChange, LessonFeed, SentLesson
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import redact
from memory_pipeline.signatures.failure import nothing_to_sign_error, read_output
from memory_pipeline.system.text import clean

_PAGE_SIZE = 500
_ID = re.compile(f"[0-9a-f]{{{ID_LENGTH}}}")
_MAX_TOOL_LENGTH, _MAX_COMMAND_LENGTH = 60, 8000
_MAX_FIELD_BYTES = {
    **dict.fromkeys(["evidence", "remaining"], 400_000),
    **dict.fromkeys(["diff", "command", "commands", "files", "dead_ends", "runs"], 50_000),
    **dict.fromkeys(["correction", "needs", "own_names"], 50_000),
}


def receive_lessons(
    store: Store,
    sent: Iterable[SentLesson],
    outcomes: Iterable[Outcome],
    sightings: Iterable[Sighting],
) -> int:
    """Store a client's lessons, outcomes and sightings, and return how many events were new.

    All are validated before any is written. The author is the caller, whatever a lesson claims.
    """
    lessons = [(_validated_lesson(item.lesson), item.supersedes) for item in sent]
    outcomes = list(map(_validated_outcome, outcomes))
    with writing_lessons(store) as index:
        for lesson, _ in lessons:
            if index.catalog.resolve(lesson.id) and not index.lessons.get(lesson.id):
                raise InputError(f"The lesson's id {lesson.id} is that of a record.")
        before = store.log.head()
        for lesson, supersedes in lessons:
            writer.add_lesson(store, index, lesson, supersedes)
        for outcome in outcomes:
            writer.record_outcome(store, index, outcome)
        for sighting in map(_validated_sighting, sightings):
            writer.record_sighting(store, index, sighting)
        return store.log.head().seq - before.seq


def changes_since(store: Store, after: Position) -> LessonFeed:
    """Return a page of the lessons changed after a position, or from the start if it is unknown."""
    try:
        with disk_faults():
            return _feed(store, after if after.seq else START)
    except ForeignPositionError:  # The position belongs to another log, so start again.
        if not after.seq:
            raise
        return replace(changes_since(store, START), afresh=True)


def _feed(store: Store, after: Position) -> LessonFeed:
    if store.log.peek() == after:
        return LessonFeed(after)
    if store.is_empty():
        return LessonFeed(afresh=True)
    touched: dict[str, None] = {}
    purged: list[str] = []
    rules, cursor, head = None, after, store.log.head()
    for entry in store.log.read(after, head):
        match e.decode_event(entry.type, entry.data):
            case (
                e.LessonLearned(Lesson(id))
                | e.OutcomeRecorded(Outcome(id))
                | e.MistakeSighted(Sighting(id))
                | e.LessonRetired(id)
                | e.RecordForgotten(id)
                | e.RecordSuperseded(id)
                | e.RecordRestored(id)
            ):
                touched[id] = None
            case e.Purged(ids):
                purged += ids
            case e.RulesSet(tables):
                rules = tables
        cursor = entry.position
        if len(touched) == _PAGE_SIZE:
            break
    with store.reading() as index:
        lessons = filter(None, map(index.lessons.get, touched))
        changes = [LessonChange(s.standing, index.catalog.hidden(s.lesson.id)) for s in lessons]
    return LessonFeed(cursor, changes, rules, cursor != head, purged=purged)


def _validated_lesson(lesson: Lesson) -> Lesson:
    """Validate and redact a lesson from a client. Clients do so too, but cannot be trusted to."""
    if not _ID.fullmatch(lesson.id):
        raise InputError(f"A lesson's id is {ID_LENGTH} hexadecimal digits.")
    for name, limit in _MAX_FIELD_BYTES.items():
        if len(msgspec.json.encode(getattr(lesson, name))) > limit:
            raise InputError(f"A lesson's `{name}` may have {limit:,} bytes.")
    evidence, remaining = read_output(lesson.evidence), read_output(lesson.remaining)
    if not any(map(str.isalnum, evidence)):
        raise nothing_to_sign_error()
    tool, diff, command = _redacted([lesson.tool or "", lesson.diff, lesson.command])
    return Lesson(
        id=lesson.id,
        evidence=evidence,
        fix=writer.parse_fix(lesson.fix),
        tool=" ".join(tool.split())[:_MAX_TOOL_LENGTH] or None,
        remaining=remaining,
        commands=_redacted(lesson.commands),
        files=_redacted(lesson.files),
        diff=diff,
        dead_ends=_redacted(lesson.dead_ends),
        command=command,
        runs=_redacted(lesson.runs),
        correction=lesson.correction and _validated_correction(lesson.correction),
        time=_clamped_time(lesson.time),
        needs=_redacted(lesson.needs),
        own_names=_redacted(lesson.own_names),
        is_from_agent=lesson.is_from_agent,
    )


def _validated_outcome(outcome: Outcome) -> Outcome:
    texts = _redacted([outcome.run, outcome.command])
    run, command = (text[:_MAX_COMMAND_LENGTH] for text in texts)
    lesson = outcome.lesson[:ID_LENGTH]
    return Outcome(lesson, outcome.worked, run, command, _clamped_time(outcome.time))


def _validated_correction(correction: Correction) -> Correction:
    if not (correction.head and all(correction.head)):
        raise InputError("A correction's `head` has one or more words.")
    safe = rewrite_texts(msgspec.json.encode(correction), lambda _, text: _redacted([text])[0])
    return msgspec.json.decode(safe, type=Correction)


def _validated_sighting(sighting: Sighting) -> Sighting:
    names = _redacted([sighting.lesson, sighting.run, sighting.conversation])
    lesson, run, conversation = (name[:ID_LENGTH] for name in names)
    return Sighting(lesson, run, conversation, _clamped_time(sighting.time), sighting.passed)


def _clamped_time(seconds: float) -> float:
    """Clamp a client's timestamp to now, so that a fast clock cannot outrank other clients."""
    return min(max(seconds, 0), time.time())


def _redacted(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(redact(clean(text)).text for text in texts)
