"""Turn what the `capture` stream shows into lessons and outcomes in the `learn` stream.

Each is written there first and marked as settled after, and writing one twice adds nothing. So a
crash in between loses nothing.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from memory_pipeline.errors import InputError
from memory_pipeline.log.stream import timestamp
from memory_pipeline.memory.capture.changes import Fixed, Trial, Try
from memory_pipeline.memory.capture.diffs import as_diff
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.memory.lessons import teaching
from memory_pipeline.memory.lessons.lookup import as_match
from memory_pipeline.memory.lessons.results import Match, OpenFailure, Resolved
from memory_pipeline.memory.lessons.signing import reading_lessons, writing_lessons
from memory_pipeline.memory.store import Store
from memory_pipeline.records.captures import CommandRun, Explained, Settled
from memory_pipeline.records.lessons import Lesson, Outcome, Signed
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
    for trial in watch.trials:
        if chosen := _tried(stores, trial):
            store, one = chosen
            outcome = Outcome(one.lesson.id, trial.worked, trial.run, trial.command)
            with writing_lessons(store) as index:
                teaching.record_outcome(store, index, outcome)
    if watch.trials:
        journal.commit(watch, Settled(tuple(trial.id for trial in watch.trials)))


def settle_lessons(stores: Sequence[Store], journal: Journal, watch: Watch) -> list[Match]:
    learned = {match.id: match for fixed in watch.ripe for match in learn_fix(stores, fixed)}
    if watch.ripe:
        journal.commit(watch, Settled(tuple(fixed.failure.id for fixed in watch.ripe)))
    return list(learned.values())


def _explain(store: Store, journal: Journal, watch: Watch, fix: str) -> list[Match]:
    """Take the user's words for whichever came last: a failure, or the end of one."""
    episode, ending = next(reversed(watch.open.values()), None), watch.latest
    outdated = None
    if ending and not (episode and episode.last.time >= ending.time):
        run, lesson = ending.failure, _taught(ending.failure, fix, ())
        if ending.fixed:
            seen = _observed(ending.fixed)
            outdated, lesson = seen.id, replace(seen, id=teaching.lesson_id(seen.id, fix), fix=fix)
    elif episode:
        run, lesson = episode.failure, _taught(episode.failure, fix, episode.tries)
    else:
        raise InputError(_NOTHING_TO_EXPLAIN)
    with writing_lessons(store) as index:
        teaching.add_lesson(store, index, lesson, supersedes=outdated)
    journal.commit(watch, Settled((run.id,)), Explained(run.id))
    return _if_live(store, lesson.id)


def _taught(run: CommandRun, fix: str, tries: Iterable[Try]) -> Lesson:
    id, dead_ends = teaching.lesson_id(run.evidence, fix), tuple(one.in_words() for one in tries)
    return Lesson(id, run.evidence, fix, run.tool, dead_ends=dead_ends)


def _observed(fixed: Fixed) -> Lesson:
    failure, changes = fixed.failure, fixed.changes
    dead_ends = (one.in_words() for one in fixed.tries if one.changes != changes)
    return Lesson(
        id=teaching.lesson_id(failure.id, fixed.after.id),
        evidence=failure.evidence,
        fix=changes.in_words(),
        tool=failure.tool,
        remaining=fixed.after.evidence if set(fixed.after.keys) & set(failure.keys) else "",
        commands=changes.commands,
        files=tuple(dict.fromkeys(hunk.path for hunk in changes.edits)),
        diff=as_diff(changes.edits),
        dead_ends=tuple(dict.fromkeys(dead_ends)),
        command=failure.command,
        runs=(failure.id, fixed.after.id),
    )


def learn_fix(stores: Sequence[Store], fixed: Fixed) -> list[Match]:
    """Store a lesson. One that is known already is confirmed; one that was withdrawn stays so."""
    lesson = _observed(fixed)
    for store in stores:
        with reading_lessons(store) as index:
            rivals = teaching.rivals(index, lesson)
        if known := next((one.lesson for one in rivals if fixed.changes.are(one.lesson)), None):
            # One edit that mends two commands proves itself once, so only a later failure counts.
            with store.reading() as index:
                is_later = index.catalog.history(known.id)[-1].time <= timestamp(fixed.failure.time)
            for match in _if_live(store, known.id) if is_later else ():
                confirm(stores, match, fixed)
            return _if_live(store, known.id)
    with writing_lessons(stores[0]) as index:
        teaching.add_lesson(stores[0], index, lesson)
    return _if_live(stores[0], lesson.id)


def confirm(stores: Sequence[Store], lesson: Match, fixed: Fixed) -> None:
    """Count a fix that was seen to work again, once."""
    [store] = (store for store in stores if store.project == lesson.project)
    with writing_lessons(store) as index:
        known = index.lessons.get(lesson.id)
        if known and fixed.after.id not in known.lesson.runs:
            outcome = Outcome(lesson.id, True, fixed.after.id, fixed.after.command)
            teaching.record_outcome(store, index, outcome)


def _if_live(store: Store, id: str) -> list[Match]:
    with reading_lessons(store) as index:
        one = index.lessons.get(id)
        return [as_match(store, one)] if one and not index.catalog.hidden(id) else []


def _tried(stores: Sequence[Store], trial: Trial) -> tuple[Store, Signed] | None:
    """Of rival fixes that were shown, the one that the changes look like, or else the first."""
    by_project = {store.project: store for store in stores}
    rivals = []
    for project, id in trial.offer.lessons:
        if store := by_project.get(project):
            with store.reading() as index:
                if one := index.lessons.get(id):
                    rivals.append((store, one))
    applied = (rival for rival in rivals if trial.changes.are(rival[1].lesson))
    return next(applied, rivals[0] if rivals else None)


def _open(run: CommandRun) -> OpenFailure:
    return OpenFailure(run.id, digest(run.keys), run.summary, run.command, run.checkout)
