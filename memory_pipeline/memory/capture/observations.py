"""Store what was seen to fix an error: as a new lesson, or as more evidence for a known one."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.domain.lesson_confidence import SignedLesson, Standing
from memory_pipeline.domain.lessons import Lesson, Outcome, Sighting, lesson_id
from memory_pipeline.memory.capture.changes import Changes, Fixed
from memory_pipeline.memory.capture.diffs import as_diff
from memory_pipeline.memory.capture.watch import Occasion
from memory_pipeline.memory.grading.application import applies, is_among
from memory_pipeline.memory.grading.harm import harm_in
from memory_pipeline.memory.grading.reach import files_needed
from memory_pipeline.memory.lessons import teaching
from memory_pipeline.memory.lessons.lookup import as_match
from memory_pipeline.memory.lessons.reader import Known, LessonReader
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.lessons.signing import (
    project_rules,
    read_lesson,
    reading_lessons,
    writing_lessons,
    writing_lessons_of,
)
from memory_pipeline.memory.store import Store
from memory_pipeline.system.text import stored_path


def learn_fix(stores: Sequence[Store], fixed: Fixed, occasions: Sequence[Occasion]) -> list[Match]:
    """Store a lesson, unless it is harmful. One that was withdrawn stays so.

    `occasions` are the conversations that have met the same error.
    """
    lesson = observed(fixed)
    new = SignedLesson(Standing(lesson), *read_lesson(lesson, project_rules(stores[0])))
    is_harmful = not fixed.correction and harm_in(lesson.commands, fixed.changes.edits)
    if is_harmful or new.grading.harm:
        return []
    rivals = list(_rivals(stores, new))
    known = next((rival for rival in rivals if _is_same_fix(rival.signed, new, fixed)), None)
    if known is None:
        own = (rival.signed for rival in rivals if rival.project == stores[0].project)
        known = _add(stores[0], new, next((old for old in own if _overlaps(old, new)), None))
    with writing_lessons_of(stores, known.project) as (store, index):
        signed = index.lessons.get(known.id)
        if not signed or index.catalog.hidden(known.id):
            return []
        if _is_new_proof(signed.standing, fixed):
            command = "" if known.is_foreign else fixed.after.command
            outcome = Outcome(known.id, True, fixed.after.id, command, fixed.after.time)
            teaching.record_outcome(store, index, outcome)
        for occasion in occasions if signed.is_advice else ():
            sighting = Sighting(known.id, occasion.run, occasion.conversation, occasion.time)
            teaching.record_sighting(store, index, sighting)
        return [as_match(known._replace(signed=index.lessons.get(known.id) or signed))]


def observed(fixed: Fixed) -> Lesson:
    """Return a lesson with all that was done, bystanders included."""
    failure, top = fixed.failure, Path(stored_path(fixed.after.checkout))
    modes = [hunk for hunk in fixed.changes.edits if hunk.action == "chmod"]
    commands = (*fixed.changes.commands, *(f"chmod {mode.added[0]} {mode.path}" for mode in modes))
    edits = tuple(hunk for hunk in fixed.changes.edits if hunk not in modes)
    changes = Changes(tuple(dict.fromkeys(commands)), edits)
    dead_ends = (tried.in_words() for tried in fixed.tries if tried.changes != fixed.changes)
    quoted = re.findall(r"(?:module '|\b)(\w+)(?:'|\.\w+\()", failure.evidence[-2000:])
    return Lesson(
        id=lesson_id(failure.id, fixed.after.id),
        evidence=failure.evidence,
        fix=changes.in_words(),
        tool=failure.tool,
        remaining=fixed.after.evidence if set(fixed.after.keys) & set(failure.keys) else "",
        commands=changes.commands,
        files=tuple(dict.fromkeys(hunk.path for hunk in edits)),
        diff=as_diff(edits),
        dead_ends=tuple(dict.fromkeys(dead_ends)),
        command=failure.command,
        runs=(failure.id, fixed.after.id),
        correction=fixed.correction,
        time=fixed.after.time,
        checkout=fixed.after.checkout,
        own_names=tuple(name for name in dict.fromkeys(quoted) if edits and _is_module(top, name)),
    )


def _is_module(top: Path, name: str) -> bool:
    places = (f"{folder}{name}{suffix}" for folder in ("", "src/", "*/") for suffix in (".py", "/"))
    return any(any(top.glob(place)) for place in places)


def _rivals(stores: Sequence[Store], new: SignedLesson) -> Iterator[Known]:
    """Yield the lessons that a new one may repeat, also those that were withdrawn."""
    keys = sorted(new.keys())
    for store in stores:
        with reading_lessons(store) as index:
            found = index.lessons.with_cause_keys(keys, hidden=True)
            if new.grading.correction:
                found += index.lessons.of_kinds(["correction"], hidden=True)
            # A remedy that was narrowed lives on in its successor.
            found.sort(key=lambda signed: bool(index.catalog.hidden(signed.lesson.id)))
        yield from (Known(store.project, signed) for signed in found)
    if new.grading.portable_fix:
        foreign = LessonReader.of(stores[0]).foreign_advice()
        yield from (
            known
            for known in foreign
            if known.signed.grading.correction or known.signed.keys() <= new.keys()
        )


def _is_same_fix(old: SignedLesson, new: SignedLesson, fixed: Fixed) -> bool:
    if old.lesson.id == new.lesson.id or old.grading.correction or new.grading.correction:
        is_told = not old.lesson.is_observed and applies(fixed.changes, old)
        return is_told or old.lesson.id == new.lesson.id or old.grading.fix == new.grading.fix
    if old.is_advice and old.grading.commands:
        # It answers a part of this failure, and nothing else that was done seems to have mattered.
        is_whole = old.keys() == new.keys() or old.grading.commands == new.grading.commands
        return is_whole and applies(fixed.changes, old)
    is_as_good = old.is_advice or not new.is_advice
    return is_as_good and old.keys() == new.keys() and applies(fixed.changes, old)


def _overlaps(old: SignedLesson, new: SignedLesson) -> bool:
    are_remedies = old.grading.kind == new.grading.kind == "remedy" and old.lesson.is_observed
    return are_remedies and old.keys() == new.keys() and bool(_shared_commands(old, new))


def _shared_commands(old: SignedLesson, new: SignedLesson) -> tuple[str, ...]:
    return tuple(text for text in old.grading.commands if is_among(text, new.lesson.commands))


def _add(store: Store, new: SignedLesson, wider: SignedLesson | None) -> Known:
    """Store a lesson without its bystanders. It takes the place and the record of a wider one."""
    lesson = new.lesson
    if wider:
        commands = _shared_commands(wider, new)
        lesson = replace(lesson, commands=commands, files=(), diff="")
        new = SignedLesson(Standing(lesson), *read_lesson(lesson, project_rules(store)))
    grading, top = new.grading, Path(stored_path(lesson.checkout))
    scripts = map(os.path.normpath, files_needed(grading.commands)) if new.is_advice else ()
    lesson = replace(
        lesson,
        fix=grading.fix,
        commands=grading.commands,
        files=grading.files,
        diff=grading.diff,
        needs=tuple(
            name for name in scripts if name != "." and os.path.exists(top / stored_path(name))
        ),
    )
    with writing_lessons(store) as index:
        if not (wider and index.catalog.hidden(wider.lesson.id)):
            teaching.add_lesson(store, index, lesson, wider.lesson.id if wider else None)
        if wider:
            teaching.inherit_record(store, index, lesson.id, wider.standing)
    return Known(store.project, new)


def _is_new_proof(standing: Standing, fixed: Fixed) -> bool:
    """One edit that mends two commands proves itself once, so overlapping episodes count once."""
    proofs = [
        standing.lesson.time,
        *(outcome.time for outcome in standing.outcomes if outcome.worked),
    ]
    overlaps = any(fixed.failure.time < time <= fixed.after.time for time in proofs)
    return not overlaps and fixed.after.id not in standing.lesson.runs
