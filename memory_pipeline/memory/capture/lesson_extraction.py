"""Store observed fixes as lessons, or as more evidence for lessons that are already known.

A lesson is written to the `learn` stream first, and marked as settled in the `capture` stream
after. Writing it twice adds nothing, so a crash in between loses nothing.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import CommandRun, Explained, Hunk, Settled
from memory_pipeline.domain.errors import InputError
from memory_pipeline.domain.lesson_confidence import SignedLesson, Standing
from memory_pipeline.domain.lessons import Lesson, Outcome, Sighting, lesson_id
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.capture.checkout_snapshots import CheckoutReader, CheckoutSnapshot
from memory_pipeline.memory.capture.command_runs import CapturedCommand
from memory_pipeline.memory.capture.diffs import ChangeSet, format_diff, relevant_edits
from memory_pipeline.memory.capture.failure_fix_pairing import (
    FailedAttempt,
    FirstOccurrence,
    ObservedFix,
    PairingState,
)
from memory_pipeline.memory.capture.fix_outcomes import applies_fix, is_among, record_pending_trials
from memory_pipeline.memory.lessons import index_access, writer
from memory_pipeline.memory.lessons.classification.classifier import analyze_lesson
from memory_pipeline.memory.lessons.classification.dangerous_fixes import find_harm
from memory_pipeline.memory.lessons.classification.portability import files_needed
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader, ProjectLesson
from memory_pipeline.memory.lessons.lookup import as_match
from memory_pipeline.memory.lessons.results import Match, OpenFailure, Resolved
from memory_pipeline.memory.purge.tombstones import load_blocklist
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import masking
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.signatures.failure import digest
from memory_pipeline.signatures.output_cleanup import clean_output
from memory_pipeline.system.text import stored_path

_NOTHING_TO_EXPLAIN = (
    "No captured failure is waiting for a fix. Give the output to `mem teach --fix` instead."
)


class FailedCommit(NamedTuple):
    """A commit on which a command failed, with the exit status and the output."""

    commit: str
    exit: int
    output: str


def resolve(stores: Sequence[Store], fix: str | None = None) -> Resolved:
    """Store the observed fixes as lessons, and return them with the failures still open.

    `fix` is the user's description of the fix for the latest failure.
    """
    fix = None if fix is None else writer.parse_fix(fix)
    log = CaptureLog(stores[0])
    state, lessons = log.read(), []
    if fix and not (state.open or state.latest):
        raise InputError(_NOTHING_TO_EXPLAIN)
    if fix or state.ripe or state.trials:
        with log.writing() as state:
            record_pending_trials(stores, log, state)
            explained = _explain(stores[0], log, state, fix) if fix else []
            lessons = [*record_pending_lessons(stores, log, state), *explained]
    runs = (episode.failure for episode in state.open.values())
    still_open = [OpenFailure(r.id, digest(r.keys), r.summary, r.command, r.checkout) for r in runs]
    return Resolved(lessons, still_open)


def process_after_capture(stores: Sequence[Store], log: CaptureLog, state: PairingState) -> None:
    """Store whether tried fixes worked, and shrink the `capture` stream if it is over its limit."""
    record_pending_trials(stores, log, state)
    if log.is_full():
        record_pending_lessons(stores, log, state)
        log.shrink()


def record_pending_lessons(
    stores: Sequence[Store], log: CaptureLog, state: PairingState
) -> list[Match]:
    """Store the pending fixes as lessons, mark them as settled, and return the lessons."""
    learned = learn_pending_fixes(stores, state)
    if state.ripe:
        log.commit(state, Settled(tuple(fixed.failure.id for fixed in state.ripe)))
    return learned


def learn_pending_fixes(stores: Sequence[Store], state: PairingState) -> list[Match]:
    """Store the pending fixes as lessons, without writing to the `capture` stream."""
    found = (learn_fix(stores, fixed, state.occasions_of(fixed.failure)) for fixed in state.ripe)
    return list({match.id: match for matches in found for match in matches}.values())


def learn_fix(
    stores: Sequence[Store], fixed: ObservedFix, occasions: Sequence[FirstOccurrence]
) -> list[Match]:
    """Store an observed fix, as a new lesson or as a success of a known one.

    Nothing is stored if the fix is harmful, or its lesson was withdrawn. `occasions` lists the
    conversations that met the same error.
    """
    lesson = lesson_from_fix(fixed)
    new = _analyzed(stores[0], lesson)
    is_harmful = not fixed.correction and find_harm(lesson.commands, fixed.changes.edits)
    if is_harmful or new.grading.harm:
        return []
    rivals = list(_possible_duplicates(stores, new))
    known = next((rival for rival in rivals if _is_same_fix(rival.signed, new, fixed)), None)
    if known is None:
        own = (rival.signed for rival in rivals if rival.project == stores[0].project)
        known = _add(stores[0], new, next((old for old in own if _overlaps(old, new)), None))
    with index_access.writing_lessons_of(stores, known.project) as (store, index):
        signed = index.lessons.get(known.id)
        if not signed or index.catalog.hidden(known.id):
            return []
        if _is_new_success(signed.standing, fixed):
            command = "" if known.is_foreign else fixed.after.command
            outcome = Outcome(known.id, True, fixed.after.id, command, fixed.after.time)
            writer.record_outcome(store, index, outcome)
        for occasion in occasions if signed.is_advice else ():
            sighting = Sighting(known.id, occasion.run, occasion.conversation, occasion.time)
            writer.record_sighting(store, index, sighting)
        return [as_match(known._replace(signed=index.lessons.get(known.id) or signed))]


def lesson_from_fix(fixed: ObservedFix) -> Lesson:
    """Build a lesson from all the changes in an observed fix, relevant or not."""
    failure, top = fixed.failure, Path(stored_path(fixed.after.checkout))
    modes = [hunk for hunk in fixed.changes.edits if hunk.action == "chmod"]
    commands = (*fixed.changes.commands, *(f"chmod {mode.added[0]} {mode.path}" for mode in modes))
    edits = tuple(hunk for hunk in fixed.changes.edits if hunk not in modes)
    changes = ChangeSet(tuple(dict.fromkeys(commands)), edits)
    dead_ends = (tried.describe() for tried in fixed.tries if tried.changes != fixed.changes)
    quoted = re.findall(r"(?:module '|\b)(\w+)(?:'|\.\w+\()", failure.evidence[-2000:])
    return Lesson(
        id=lesson_id(failure.id, fixed.after.id),
        evidence=failure.evidence,
        fix=changes.describe(),
        tool=failure.tool,
        remaining=fixed.after.evidence if set(fixed.after.keys) & set(failure.keys) else "",
        commands=changes.commands,
        files=tuple(dict.fromkeys(hunk.path for hunk in edits)),
        diff=format_diff(edits),
        dead_ends=tuple(dict.fromkeys(dead_ends)),
        command=failure.command,
        runs=(failure.id, fixed.after.id),
        correction=fixed.correction,
        time=fixed.after.time,
        checkout=fixed.after.checkout,
        own_names=tuple(name for name in dict.fromkeys(quoted) if edits and _is_module(top, name)),
    )


def learn_from_commits(
    stores: Sequence[Store],
    repository: Path,
    command: str,
    failures: Sequence[FailedCommit],
    passed: str,
    since: float,
) -> Iterator[Match]:
    """Yield the lessons learned from a command that failed on some commits and passed on `passed`.

    Each error gives at most one, whose fix is the relevant edits since the first commit that showed
    it. A lesson that was learned or confirmed after the time `since` is not confirmed again.
    """
    store, state = stores[0], PairingState()
    finders = known_secrets([repository], command), load_blocklist(store)

    def run_on(commit: str, exit: int, output: str) -> CommandRun:
        with masking(*finders):
            line = CapturedCommand(command, repository)
            rules = index_access.project_rules(store)
            run, _ = line.build_run(exit, clean_output(output), rules, state)
        return replace(run, id=commit_run_id(commit, command), time=since)

    def changes(run: CommandRun, old: str, new: str) -> ChangeSet:
        edits = edits_between(store, repository, old, new)
        return ChangeSet((), tuple(relevant_edits(edits, run.evidence, is_alone=True)))

    runs_by_error: dict[tuple[str, ...], list[tuple[str, CommandRun]]] = {}
    for commit, exit, output in failures:
        if (run := run_on(commit, exit, output)).verdict == "failed":
            runs_by_error.setdefault(run.keys, []).append((commit, run))
    for (first, run), *later in runs_by_error.values():
        if fix := changes(run, first, passed):
            after = replace(run_on(passed, 0, ""), time=time.time())
            tried = filter(None, (changes(run, first, commit) for commit, _ in later))
            tries = tuple(FailedAttempt(edits, is_in_place=False) for edits in tried)
            fixed = ObservedFix(run, after, fix, tries)
            yield from learn_fix(stores, fixed, state.occasions_of(run))


def edits_between(store: Store, repository: Path, old: str, new: str) -> list[Hunk]:
    """Return the redacted hunks between two commits, capped in size and without ignored files."""
    checkout = CheckoutReader(repository, True, store.home, store.settings.capture_ignore, 0)
    with masking(known_secrets([repository]), load_blocklist(store)):
        return checkout.edits(CheckoutSnapshot(old, "", {}), CheckoutSnapshot(new, "", {}))


def commit_run_id(commit: str, command: str) -> str:
    """Return a stable id for the run of a command on a commit, so that the run counts once."""
    return lesson_id(commit, command)


def _analyzed(store: Store, lesson: Lesson) -> SignedLesson:
    rules = index_access.project_rules(store)
    return SignedLesson(Standing(lesson), *analyze_lesson(lesson, rules))


def _is_module(top: Path, name: str) -> bool:
    places = (f"{folder}{name}{suffix}" for folder in ("", "src/", "*/") for suffix in (".py", "/"))
    return any(any(top.glob(place)) for place in places)


def _possible_duplicates(stores: Sequence[Store], new: SignedLesson) -> Iterator[ProjectLesson]:
    """Yield the stored lessons that a new one may duplicate, withdrawn ones included."""
    keys = sorted(new.keys())
    for store in stores:
        with index_access.reading_lessons(store) as index:
            found = index.lessons.with_cause_keys(keys, hidden=True)
            if new.grading.correction:
                found += index.lessons.of_kinds(["correction"], hidden=True)
            # Live lessons first: a narrowed remedy has been replaced by its successor.
            found.sort(key=lambda signed: bool(index.catalog.hidden(signed.lesson.id)))
        yield from (ProjectLesson(store.project, signed) for signed in found)
    if new.grading.portable_fix:
        for known in LessonReader.of(stores[0]).foreign_advice():
            if known.signed.grading.correction or known.signed.keys() <= new.keys():
                yield known


def _is_same_fix(old: SignedLesson, new: SignedLesson, fixed: ObservedFix) -> bool:
    if old.lesson.id == new.lesson.id:
        return True
    if old.grading.correction or new.grading.correction:
        follows_taught_fix = not old.lesson.is_observed and applies_fix(fixed.changes, old)
        return follows_taught_fix or old.grading.fix == new.grading.fix
    if old.is_advice and old.grading.commands:
        # The old lesson fixes part of this failure, and no other change seems to matter.
        is_whole = old.keys() == new.keys() or old.grading.commands == new.grading.commands
        return is_whole and applies_fix(fixed.changes, old)
    is_as_good = old.is_advice or not new.is_advice
    return is_as_good and old.keys() == new.keys() and applies_fix(fixed.changes, old)


def _overlaps(old: SignedLesson, new: SignedLesson) -> bool:
    are_remedies = old.grading.kind == new.grading.kind == "remedy" and old.lesson.is_observed
    return are_remedies and old.keys() == new.keys() and bool(_shared_commands(old, new))


def _shared_commands(old: SignedLesson, new: SignedLesson) -> tuple[str, ...]:
    return tuple(text for text in old.grading.commands if is_among(text, new.lesson.commands))


def _add(store: Store, new: SignedLesson, wider: SignedLesson | None) -> ProjectLesson:
    """Store a lesson with only its relevant changes.

    If `wider` is given, the lesson keeps the commands common to both, supersedes that lesson and
    inherits its history.
    """
    lesson = new.lesson
    if wider:
        commands = _shared_commands(wider, new)
        new = _analyzed(store, lesson := replace(lesson, commands=commands, files=(), diff=""))
    grading, top = new.grading, Path(stored_path(lesson.checkout))
    scripts = map(os.path.normpath, files_needed(grading.commands)) if new.is_advice else ()
    needs = (name for name in scripts if name != "." and os.path.exists(top / stored_path(name)))
    lesson = replace(lesson, fix=grading.fix, commands=grading.commands, needs=tuple(needs))
    lesson = replace(lesson, files=grading.files, diff=grading.diff)
    with index_access.writing_lessons(store) as index:
        if not (wider and index.catalog.hidden(wider.lesson.id)):
            writer.add_lesson(store, index, lesson, wider.lesson.id if wider else None)
        if wider:
            writer.inherit_history(store, index, lesson.id, wider.standing)
    return ProjectLesson(store.project, new)


def _is_new_success(standing: Standing, fixed: ObservedFix) -> bool:
    """Return whether a fix is a new success. One edit that fixes two commands counts only once."""
    successes = [standing.lesson.time, *(item.time for item in standing.outcomes if item.worked)]
    overlaps = any(fixed.failure.time < time <= fixed.after.time for time in successes)
    return not overlaps and fixed.after.id not in standing.lesson.runs


def _explain(store: Store, log: CaptureLog, state: PairingState, fix: str) -> list[Match]:
    """Store the user's fix for the most recent failure, whether that is still open or has ended."""
    episode, ending = next(reversed(state.open.values()), None), state.latest
    outdated = None
    if ending and not (episode and episode.last.time >= ending.time):
        run, lesson = ending.failure, _taught(ending.failure, fix, ())
        if ending.fixed:
            observed = lesson_from_fix(ending.fixed)
            outdated = observed.id
            lesson = replace(observed, id=lesson_id(observed.id, fix), fix=fix)
    elif episode:
        run, lesson = episode.failure, _taught(episode.failure, fix, episode.tries)
    else:
        raise InputError(_NOTHING_TO_EXPLAIN)
    with index_access.writing_lessons(store) as index:
        writer.add_lesson(store, index, lesson, supersedes=outdated)
    log.commit(state, Settled((run.id,)), Explained(run.id))
    with index_access.reading_lessons(store) as index:
        signed = None if index.catalog.hidden(lesson.id) else index.lessons.get(lesson.id)
        return [as_match(ProjectLesson(store.project, signed))] if signed else []


def _taught(run: CommandRun, fix: str, tries: Iterable[FailedAttempt]) -> Lesson:
    dead_ends = tuple(tried.describe() for tried in tries)
    return Lesson(lesson_id(run.evidence, fix), run.evidence, fix, run.tool, dead_ends=dead_ends)
