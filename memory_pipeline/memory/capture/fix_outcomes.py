"""Track the fixes that were shown: whether each was applied, and whether it then worked."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import FixApplied, FixShown, Hunk, Offer, Settled
from memory_pipeline.domain.lesson_confidence import SignedLesson
from memory_pipeline.domain.lessons import ANY, Outcome
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.capture.command_line import is_verbosity
from memory_pipeline.memory.capture.diffs import ChangeSet, parse_diff
from memory_pipeline.memory.capture.failure_fix_pairing import FixTrial, PairingState
from memory_pipeline.memory.lessons import writer
from memory_pipeline.memory.lessons.correction_matching import is_right_form, parts_of
from memory_pipeline.memory.lessons.index_access import writing_lessons_of
from memory_pipeline.memory.lessons.lookup import MatchedLesson
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.command_line_parser import parse_command_line, without_launcher

_TOKEN = r"\w+|[^\w\s]"


def record_shown_fixes(store: Store, shown: Sequence[MatchedLesson]) -> None:
    """Record that fixes were shown for open failures, so that the next run can judge them."""
    alternatives = defaultdict(list)
    for match, signed in (found for found in shown if found.signed.is_advice):
        alternatives[tuple(sorted(signed.keys()))].append((match.project, match.id))
    offers = [Offer(keys, tuple(lessons)) for keys, lessons in alternatives.items()]
    log = CaptureLog(store)
    if _unrecorded_offers(log.read(), offers):
        with log.writing() as state:
            log.commit(state, *_unrecorded_offers(state, offers))


def record_pending_trials(stores: Sequence[Store], log: CaptureLog, state: PairingState) -> None:
    """Store whether each shown fix that was tried has worked, and take it off the pending list."""
    if state.trials:
        applied = [event for trial in state.trials for event in record_trial(stores, trial)]
        log.commit(state, *applied, Settled(tuple(trial.id for trial in state.trials)))


def record_trial(stores: Sequence[Store], trial: FixTrial) -> list[FixApplied]:
    """Store a success or failure for the first shown fix that was applied. Return its event."""
    run, own = trial.run, [store.project for store in stores]
    for project, id in trial.offer.lessons:
        with writing_lessons_of(stores, project) as (store, index):
            if (signed := index.lessons.get(id)) and applies_fix(trial.changes, signed):
                command = run.command if project in own else ""
                outcome = Outcome(id, trial.worked, run.id, command, run.time)
                writer.record_outcome(store, index, outcome)
                return [FixApplied(run.time, id, trial.worked, trial.was_credited)]
    return []


def applies_fix(changes: ChangeSet, signed: SignedLesson) -> bool:
    """Return whether some changes carry out a lesson's fix."""
    grading = signed.grading
    if correction := grading.correction:
        parts = (part for command in changes.commands for part in parts_of(command, "/", "/"))
        moved = (part for part in parts if part.has_moved or not correction.new_folder)
        return any(is_right_form(part, replace(correction, new_folder="")) for part in moved)
    if grading.commands:
        return all(is_among(command, changes.commands) for command in grading.commands)
    if grading.files:
        return _makes_edits(changes.edits, parse_diff(grading.diff, grading.files))
    return _follows_words(changes, grading.fix)


def is_among(command: str, others: Iterable[str]) -> bool:
    """Return whether any of `others` has all the words of `command`, ignoring launchers."""
    words = set(_words(command)) - {ANY}
    return any(command == other or (words and words <= set(_words(other))) for other in others)


def _unrecorded_offers(state: PairingState, offers: Sequence[Offer]) -> list[FixShown]:
    """Return a `FixShown` for each set of shown fixes that its open failure does not have yet."""
    events = []
    for offer in offers:
        episodes = reversed(state.open.values())
        episode = next((episode for episode in episodes if episode.last.shows(offer.keys)), None)
        if episode and not (episode.is_answered and offer in episode.offers):
            events.append(FixShown(episode.last.pairing, offer))
    return events


def _words(command: str) -> list[str]:
    simples = parse_command_line(command)
    if not (words := without_launcher(simples[-1].words) if simples else ()):
        return []
    program, *arguments = words[1:] if words[:2] == ("uv", "pip") else words
    name = re.sub(r"[\d.]+$", "", program)
    return [name, *(word.lower() for word in arguments if not is_verbosity(name, "", word))]


def _makes_edits(made: Sequence[Hunk], known: Sequence[Hunk]) -> bool:
    """Return whether the edits made, in any file, add and remove the tokens that known edits do."""
    (put_in, taken_out), (to_put_in, to_take_out) = _difference(made), _difference(known)
    if not (to_put_in or to_take_out):
        return {hunk.path for hunk in known} <= {hunk.path for hunk in made}
    return to_put_in <= put_in and to_take_out <= taken_out


def _difference(hunks: Sequence[Hunk]) -> tuple[set[str], set[str]]:
    """Return the tokens that some hunks add, and the tokens that they remove."""
    put_in, taken_out = set[str](), set[str]()
    for hunk in hunks:
        old = Counter(re.findall(_TOKEN, "\n".join(hunk.removed)))
        new = Counter(re.findall(_TOKEN, "\n".join(hunk.added)))
        put_in.update(new - old)
        taken_out.update(old - new)
    return put_in, taken_out


def _follows_words(changes: ChangeSet, fix: str) -> bool:
    """Return whether a fix in prose names a command that was run, or all words an edit added."""
    fix_words = {word.strip("`'\".,;:()") for word in fix.split()} | set(fix.split())
    fix_words |= {word.lower() for word in fix_words}
    quoted = re.findall(r"`([^`]+)`", fix) or [fix]
    if any(is_among(text, changes.commands) for text in quoted):
        return True
    if any(words and fix_words.issuperset(words) for words in map(_words, changes.commands)):
        return True
    tokens = set(re.findall(r"\w+", fix))
    put_in = ({*re.findall(r"\w+", " ".join(_difference([hunk])[0]))} for hunk in changes.edits)
    return any(words and words <= tokens for words in put_in)
