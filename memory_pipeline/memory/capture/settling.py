"""Turn what the `capture` stream shows into lessons and outcomes in the `learn` stream.

Each is written there first and marked as settled after, and writing one twice adds nothing. So a
crash in between loses nothing.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import CommandRun, Explained, FixApplied, Settled
from memory_pipeline.domain.errors import InputError
from memory_pipeline.domain.lessons import Lesson, Outcome, lesson_id
from memory_pipeline.memory.capture.changes import Fixed, Trial, Try
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.observations import learn_fix, observed
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.memory.grading.application import applies
from memory_pipeline.memory.lessons import teaching
from memory_pipeline.memory.lessons.lookup import as_match
from memory_pipeline.memory.lessons.reader import Known
from memory_pipeline.memory.lessons.results import Match, OpenFailure, Resolved
from memory_pipeline.memory.lessons.signing import (
    reading_lessons,
    writing_lessons,
    writing_lessons_of,
)
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures import digest

_NOTHING_TO_EXPLAIN = (
    "No captured failure is waiting for a fix. Give the output to `mem teach --fix` instead."
)


def resolve(stores: Sequence[Store], fix: str | None = None) -> Resolved:
    """Learn what has been fixed. `fix` says in words what the latest failure needed."""
    fix = None if fix is None else teaching.parse_fix(fix)
    journal = Journal(stores[0])
    watch, lessons = journal.read(), []
    if fix and not (watch.open or watch.latest):
        raise InputError(_NOTHING_TO_EXPLAIN)
    if fix or watch.ripe or watch.trials:
        with journal.writing() as watch:
            settle_trials(stores, journal, watch)
            explained = _explain(stores[0], journal, watch, fix) if fix else []
            lessons = [*settle_lessons(stores, journal, watch), *explained]
    return Resolved(lessons, [_open(episode.failure) for episode in watch.open.values()])


def keep_up(stores: Sequence[Store], journal: Journal, watch: Watch) -> None:
    """After each capture: count its outcomes, and hold the stream to its cap."""
    settle_trials(stores, journal, watch)
    if journal.is_full():
        settle_lessons(stores, journal, watch)
        journal.shrink()


def settle_trials(stores: Sequence[Store], journal: Journal, watch: Watch) -> None:
    if watch.trials:
        applied = [event for trial in watch.trials for event in count_outcome(stores, trial)]
        journal.commit(watch, *applied, Settled(tuple(trial.id for trial in watch.trials)))


def settle_lessons(stores: Sequence[Store], journal: Journal, watch: Watch) -> list[Match]:
    learned = learn_ripe(stores, watch)
    if watch.ripe:
        journal.commit(watch, Settled(tuple(fixed.failure.id for fixed in watch.ripe)))
    return learned


def learn_ripe(stores: Sequence[Store], watch: Watch) -> list[Match]:
    found = (learn_fix(stores, fixed, watch.occasions_of(fixed.failure)) for fixed in watch.ripe)
    return list({match.id: match for matches in found for match in matches}.values())


def count_outcome(stores: Sequence[Store], trial: Trial) -> list[FixApplied]:
    """Count a trial for the first of the rival fixes that its changes apply, if they apply any."""
    run, own = trial.run, [store.project for store in stores]
    for project, id in trial.offer.lessons:
        with writing_lessons_of(stores, project) as (store, index):
            if (signed := index.lessons.get(id)) and applies(trial.changes, signed):
                command = run.command if project in own else ""
                outcome = Outcome(id, trial.worked, run.id, command, run.time)
                teaching.record_outcome(store, index, outcome)
                return [FixApplied(run.time, id, trial.worked, trial.was_credited)]
    return []


def _explain(store: Store, journal: Journal, watch: Watch, fix: str) -> list[Match]:
    """Take the user's words for whichever came last: a failure, or the end of one."""
    episode, ending = next(reversed(watch.open.values()), None), watch.latest
    outdated = None
    if ending and not (episode and episode.last.time >= ending.time):
        run, lesson = ending.failure, _taught(ending.failure, fix, ())
        if ending.fixed:
            outdated, lesson = _reworded(ending.fixed, fix)
    elif episode:
        run, lesson = episode.failure, _taught(episode.failure, fix, episode.tries)
    else:
        raise InputError(_NOTHING_TO_EXPLAIN)
    with writing_lessons(store) as index:
        teaching.add_lesson(store, index, lesson, supersedes=outdated)
    journal.commit(watch, Settled((run.id,)), Explained(run.id))
    with reading_lessons(store) as index:
        signed = None if index.catalog.hidden(lesson.id) else index.lessons.get(lesson.id)
        return [as_match(Known(store.project, signed))] if signed else []


def _reworded(fixed: Fixed, fix: str) -> tuple[str, Lesson]:
    """Return the id of what was observed, and the same lesson in the user's words."""
    seen = observed(fixed)
    return seen.id, replace(seen, id=lesson_id(seen.id, fix), fix=fix)


def _taught(run: CommandRun, fix: str, tries: Iterable[Try]) -> Lesson:
    dead_ends = tuple(tried.in_words() for tried in tries)
    return Lesson(lesson_id(run.evidence, fix), run.evidence, fix, run.tool, dead_ends=dead_ends)


def _open(run: CommandRun) -> OpenFailure:
    return OpenFailure(run.id, digest(run.keys), run.summary, run.command, run.checkout)
