"""Recognise, in a history, the commands that the hook has learned from already.

The hook and a history name a command differently. A command that takes the hook's name for it
adds nothing when it is replayed, since lessons and their counts are kept by those names.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from memory_pipeline.domain.capture_events import KEPT_LENGTH, CommandRan, CommandRun
from memory_pipeline.domain.lessons import KINDS
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.memory.lessons.listing import applicable_lessons
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import redact_deeply
from memory_pipeline.signatures import digest

_CLOCK_GAP_SECONDS = 60
"""By how much an agent's time for a command may differ from the hook's."""

_Run = CommandRun | Action


class Watched:
    def __init__(self, stores: Sequence[Store], actions: Sequence[Action]) -> None:
        """`actions` are screened, and in the order of their times."""
        events = Journal(stores[0]).events()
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
        return self._ids.get(action.id, action.id)

    def was_dropped(self, action: Action) -> bool:
        """Whether the hook was watching by then, though its record of the command is gone."""
        start = self._dropped_from.get(_conversation(action.actor), math.inf) - _CLOCK_GAP_SECONDS
        return action.id not in self._ids and start <= action.time < self._kept_from


def _hook_ids(runs: Sequence[CommandRun], actions: Sequence[Action]) -> Iterator[tuple[str, str]]:
    """Yield the ids of actions, each with that of the same run as the hook recorded it."""
    recorded = defaultdict(list)
    for run in runs:
        recorded[_conversation(run.actor), run.command].append(run)
    conversations = {conversation for conversation, _ in recorded}
    told: defaultdict[tuple[str, str], dict[str, Action]] = defaultdict(dict)
    for action in actions:
        if action.command and (conversation := _conversation(action.actor)) in conversations:
            command = redact_deeply(action.command).text.strip()[:KEPT_LENGTH]
            told[conversation, command][action.id] = action
    for key, same in told.items():
        # The hook keeps only the runs that may matter, but has each twice if it is installed twice.
        if len(same) <= len(recorded[key]):
            yield from _paired(list(same.values()), recorded[key])
        else:
            yield from ((own, hooks) for hooks, own in _paired(recorded[key], list(same.values())))


def _paired(fewer: Sequence[_Run], more: Sequence[_Run]) -> Iterator[tuple[str, str]]:
    """Pair the ids in two accounts of one command's runs, each with its nearest, and in order."""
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
