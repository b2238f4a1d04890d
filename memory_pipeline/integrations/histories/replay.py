"""Learn from mined commands and edits as the hook would, without writing the capture log."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memory_pipeline.domain.capture_events import (
    KEPT_LENGTH,
    CommandRan,
    CommandRun,
    FixShown,
    Offer,
)
from memory_pipeline.domain.lessons import KINDS
from memory_pipeline.integrations.hook.messages import as_shown_fixes
from memory_pipeline.memory.capture.agent_actions import is_worth_keeping, to_capture_event
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.capture.failure_fix_pairing import PairingState
from memory_pipeline.memory.capture.fix_outcomes import record_trial
from memory_pipeline.memory.capture.lesson_extraction import learn_pending_fixes
from memory_pipeline.memory.capture.recurrence_and_staleness import (
    located_command,
    record_sightings,
)
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.memory.lessons.command_advice import rank_advice
from memory_pipeline.memory.lessons.index_access import project_rules
from memory_pipeline.memory.lessons.listing import applicable_lessons
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import redact_deeply
from memory_pipeline.signatures.failure import Failure, digest
from memory_pipeline.sources.note_validation import Note
from memory_pipeline.system import progress

_CLOCK_GAP_SECONDS = 60
"""How far an agent's timestamp for a command may differ from the hook's."""

_Run = CommandRun | Action


class HistoryStep(NamedTuple):
    source: str
    action: Action


class HistoryReplay:
    """Learns lessons from mined commands and edits in time order, and collects the failures."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores, self._pairing = stores, PairingState()
        self.failures: list[Note] = []
        self.repeats = 0
        """How many failures a lesson learned earlier would have answered."""

    def play(self, steps: Iterable[HistoryStep]) -> None:
        in_order = sorted(steps, key=lambda step: step.action.time)
        hook_records = HookRecords(self._stores, [step.action for step in in_order])
        rules, played = project_rules(self._stores[0]), set()
        for source, action in progress.tracked(f"Learning {self._stores[0].project}", in_order):
            if action.id in played:  # A resumed conversation starts with a copy of the one before.
                continue
            played.add(action.id)
            with_hook_id = action._replace(id=hook_records.id_of(action))
            event = to_capture_event(with_hook_id, rules, self._pairing)
            if isinstance(event, CommandRan) and event.run.verdict == "failed":
                self.failures.append(_as_evidence(source, event.run))
            if event is None or hook_records.was_dropped(action):
                continue
            if is_worth_keeping(event, self._pairing):
                self._pairing.apply(event)
            if isinstance(event, CommandRan):
                self._learn_from(event.run)

    def _learn_from(self, run: CommandRun) -> None:
        answers, pairing = record_sightings(self._stores, run, self._pairing), self._pairing
        # A taught lesson has no time, so only observed lessons can count as earlier.
        earlier = [answer for answer in answers if answer.known.signed.lesson.time]
        shown = rank_advice(earlier, located_command(run)) if run.verdict == "failed" else []
        self.repeats += bool(shown)
        for keys, lessons in map(as_shown_fixes, shown):
            pairing.apply(FixShown(run.pairing, Offer(keys, lessons)))
        for trial in pairing.trials:
            record_trial(self._stores, trial)
        learn_pending_fixes(self._stores, pairing)
        pairing.trials, pairing.ripe = [], []


class HookRecords:
    """Matches a history's commands with those that the hook has already learned from.

    The two give a command different ids. Lessons and their counts are kept by id, so a command that
    is replayed under the hook's id is not counted twice.
    """

    def __init__(self, stores: Sequence[Store], actions: Sequence[Action]) -> None:
        """Match `actions`, which must be sanitized and sorted by time."""
        events = CaptureLog(stores[0]).events()
        runs = [event.run for event in events if isinstance(event, CommandRan)]
        self._ids = dict(_hook_ids([run for run in runs if run.actor], actions))
        # The capture stream is capped, but a lesson's sightings last.
        self._kept_from = min((run.time for run in runs), default=math.inf)
        self._dropped_from: dict[str, float] = {}
        known_ids = {run.id for run in runs} | {action.id for action in actions}
        for known in applicable_lessons(stores, KINDS):
            for seen in known.signed.standing.sightings:
                if seen.run not in known_ids and seen.time < self._kept_from:
                    earliest = self._dropped_from.get(seen.conversation, seen.time)
                    self._dropped_from[seen.conversation] = min(earliest, seen.time)

    def id_of(self, action: Action) -> str:
        """Return the id under which the hook recorded an action, or else the action's own."""
        return self._ids.get(action.id, action.id)

    def was_dropped(self, action: Action) -> bool:
        """Return whether the hook probably saw an action that the capture log has since dropped."""
        start = self._dropped_from.get(_conversation(action.actor), math.inf) - _CLOCK_GAP_SECONDS
        return action.id not in self._ids and start <= action.time < self._kept_from


def _hook_ids(runs: Sequence[CommandRun], actions: Sequence[Action]) -> Iterator[tuple[str, str]]:
    """Yield pairs of an action's id and the id under which the hook recorded the same run."""
    recorded = defaultdict(list)
    for run in runs:
        recorded[_conversation(run.actor), run.command].append(run)
    conversations = {conversation for conversation, _ in recorded}
    mined: defaultdict[tuple[str, str], dict[str, Action]] = defaultdict(dict)
    for action in actions:
        if action.command and (conversation := _conversation(action.actor)) in conversations:
            command = redact_deeply(action.command).text.strip()[:KEPT_LENGTH]
            mined[conversation, command][action.id] = action
    for key, same in mined.items():
        # The hook drops unimportant runs, but records each run twice if it is installed twice.
        if len(same) <= len(recorded[key]):
            yield from _paired(list(same.values()), recorded[key])
        else:
            yield from ((own, hooks) for hooks, own in _paired(recorded[key], list(same.values())))


def _paired(fewer: Sequence[_Run], more: Sequence[_Run]) -> Iterator[tuple[str, str]]:
    """Pair each command in `fewer` with the closest in `more`, in order. Yield the id pairs."""
    first = 0
    for number, run in enumerate(fewer):
        last = len(more) - (len(fewer) - number)
        _, nearest = min((_distance(run, more[place]), place) for place in range(first, last + 1))
        yield run.id, more[nearest].id
        first = nearest + 1


def _distance(run: _Run, other: _Run) -> tuple[bool, float]:
    return bool(run.exit) != bool(other.exit), abs(run.time - other.time)


def _conversation(actor: str) -> str:
    return digest([actor.partition("/")[0]])


def _as_evidence(source: str, run: CommandRun) -> Note:
    text = f"$ {run.command}\n{Failure(run.evidence).signed().excerpt}"
    return Note(text, "", source, "L0", ["transcript", "failure"], {})
