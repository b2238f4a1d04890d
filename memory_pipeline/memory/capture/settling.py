"""Turn what the `capture` stream shows into lessons and outcomes in the `learn` stream.

Each is written there first and marked as settled after, and writing one twice adds nothing. So a
crash in between loses nothing.
"""

import os
from collections.abc import Sequence

from memory_pipeline.errors import InputError
from memory_pipeline.log.stream import timestamp
from memory_pipeline.memory.capture.episodes import Changes, Fixed, Trial, Watch
from memory_pipeline.memory.capture.hunks import as_diff
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.lessons.lookup import as_match
from memory_pipeline.memory.lessons.results import Match, OpenFailure, Resolved
from memory_pipeline.memory.lessons.signing import (
    causes_of,
    reading_lessons,
    rules_of,
    writing_lessons,
)
from memory_pipeline.memory.lessons.teaching import (
    lesson_events,
    lesson_id,
    parse_fix,
    record_outcomes,
)
from memory_pipeline.memory.store import Store
from memory_pipeline.records.captures import Run, Settled
from memory_pipeline.records.lessons import Lesson, Outcome, Signed
from memory_pipeline.records.text import clean
from memory_pipeline.signatures import digest, summary_of

_NOTHING_TO_EXPLAIN = (
    "No captured failure is waiting for a fix. Give the output to `mem teach --fix` instead."
)


def resolve(stores: Sequence[Store], fix: str | None = None) -> Resolved:
    """Learn what has been fixed. `fix` says in words what the latest failure needed."""
    fix = None if fix is None else parse_fix(fix)
    journal = Journal(stores[0])
    watch, lessons = journal.read(), []
    if fix and not (watch.ripe or watch.open or watch.unexplained):
        raise InputError(_NOTHING_TO_EXPLAIN)
    if fix or watch.ripe or watch.trials:
        with journal.writing() as watch:
            settle_trials(stores, journal, watch)
            if fix and not watch.ripe:
                lessons = [_explain(stores, journal, watch, fix)]
            lessons += settle_lessons(stores, journal, watch, fix)
    return Resolved(lessons, [_open(episode.failure) for episode in watch.open.values()])


def settle_trials(stores: Sequence[Store], journal: Journal, watch: Watch) -> None:
    for trial in watch.trials:
        if chosen := _tried(stores, trial):
            store, one = chosen
            with writing_lessons(store) as index:
                record_outcomes(
                    store, index, [Outcome(one.lesson.id, trial.worked, trial.run, trial.command)]
                )
    if watch.trials:
        journal.commit(watch, Settled(tuple({trial.id: 0 for trial in watch.trials})))


def settle_lessons(
    stores: Sequence[Store], journal: Journal, watch: Watch, fix: str | None = None
) -> list[Match]:
    ripe, learned = watch.ripe, {}
    for fixed in ripe:
        words = fix if fixed is ripe[-1] else None
        match = _learn(stores, _observed(fixed, words), None if words else fixed)
        learned[match.id] = match
    if ripe:
        journal.commit(watch, Settled(tuple(fixed.failure.id for fixed in ripe)))
    return list(learned.values())


def _explain(stores: Sequence[Store], journal: Journal, watch: Watch, fix: str) -> Match:
    """Take the user's word for a fix that was not seen, or not yet tried."""
    waiting = [(one.last.time, one.failure, one.tries) for one in watch.open.values()]
    waiting += [(run.time, run, []) for run in [watch.unexplained] if run]
    if not waiting:
        raise InputError(_NOTHING_TO_EXPLAIN)
    here = f"{clean(os.getcwd())}/"
    _, run, tries = max(waiting, key=lambda one: (here.startswith(f"{one[1].checkout}/"), one[0]))
    dead_ends = tuple(one.in_words() for one in tries)
    lesson = Lesson(lesson_id(run.evidence, fix), run.evidence, fix, run.tool, dead_ends=dead_ends)
    match = _learn(stores, lesson, None)
    journal.commit(watch, Settled((run.id,)))
    return match


def _observed(fixed: Fixed, words: str | None) -> Lesson:
    failure, changes = fixed.failure, fixed.changes
    dead_ends = (one.in_words() for one in fixed.tries if one != changes)
    return Lesson(
        id=lesson_id(failure.id, fixed.after.id),
        evidence=failure.evidence,
        fix=words or changes.in_words(),
        tool=failure.tool,
        remaining=fixed.after.evidence if set(fixed.after.keys) & set(failure.keys) else "",
        commands=changes.commands,
        files=tuple(dict.fromkeys(hunk.path for hunk in changes.edits)),
        diff=as_diff(changes.edits),
        dead_ends=tuple(dict.fromkeys(dead_ends)),
        command=failure.command,
        runs=(failure.id, fixed.after.id),
    )


def _learn(stores: Sequence[Store], lesson: Lesson, seen: Fixed | None) -> Match:
    """Store a lesson. One that was `seen`, and is known already, confirms the known one."""
    for store in stores if seen else ():
        if seen and (known := _same_fix(store, lesson, seen.changes)):
            return _confirm(store, known, seen)
    store = stores[0]
    with writing_lessons(store) as index:
        if not index.lessons.get(lesson.id):
            store.commit(
                index, lesson_events(lesson, summary_of(causes_of(lesson, rules_of(index))))
            )
    return _current(store, lesson.id)


def _same_fix(store: Store, lesson: Lesson, changes: Changes) -> Signed | None:
    with reading_lessons(store) as index:
        keys = {cause.key for cause in causes_of(lesson, rules_of(index))}
        rivals = index.lessons.within(sorted(keys))
    return next(
        (one for one in rivals if one.keys() == keys and _is_applied(one.lesson, changes)), None
    )


def _confirm(store: Store, known: Signed, seen: Fixed) -> Match:
    """One edit that mends two commands proves itself once, so only a later failure counts."""
    id = known.lesson.id
    with writing_lessons(store) as index:
        if index.catalog.history(id)[-1].time <= timestamp(seen.failure.time):
            record_outcomes(store, index, [Outcome(id, True, seen.after.id, seen.after.command)])
    return _current(store, id)


def _current(store: Store, id: str) -> Match:
    with reading_lessons(store) as index:
        [one] = filter(None, [index.lessons.get(id)])
    return as_match(store, one)


def _tried(stores: Sequence[Store], trial: Trial) -> tuple[Store, Signed] | None:
    """Of rival fixes that were shown, the one that the changes look like, or else the first."""
    rivals = []
    for project, id in trial.offer.lessons:
        for store in (store for store in stores if store.project == project):
            with store.reading() as index:
                rivals += [(store, one) for one in [index.lessons.get(id)] if one]
    applied = (rival for rival in rivals if _is_applied(rival[1].lesson, trial.changes))
    return next(applied, rivals[0] if rivals else None)


def _is_applied(lesson: Lesson, changes: Changes) -> bool:
    """Whether some changes are a lesson's fix, in whichever file."""

    def lines(diff: str) -> set[str]:
        changed = (
            line
            for line in diff.splitlines()
            if line[:1] in "+-" and line[:4] not in ("--- ", "+++ ")
        )
        return {line[0] + line[1:].strip() for line in changed}

    if not lesson.runs:
        return bool(changes.commands) and all(command in lesson.fix for command in changes.commands)
    if lesson.commands:
        return set(lesson.commands) <= set(changes.commands)
    if lesson.diff:
        return lines(lesson.diff) <= lines(as_diff(changes.edits))
    return set(lesson.files) <= {hunk.path for hunk in changes.edits}


def _open(run: Run) -> OpenFailure:
    return OpenFailure(run.id, digest(run.keys), run.summary, run.command, run.checkout)
