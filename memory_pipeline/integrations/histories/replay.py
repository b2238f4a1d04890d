"""Learn from one project's steps as the hook would have, without writing its capture stream."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memory_pipeline.domain.capture_events import CommandRan, CommandRun, FixShown, Offer
from memory_pipeline.integrations.histories.watched import Watched
from memory_pipeline.integrations.hook.reminders import as_shown
from memory_pipeline.memory.capture.actions import event_of, is_worth_keeping
from memory_pipeline.memory.capture.settling import count_outcome, learn_ripe
from memory_pipeline.memory.capture.sightings import attempt_of, note_sightings
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.memory.lessons.advice import worth_showing
from memory_pipeline.memory.lessons.signing import project_rules
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures import Failure
from memory_pipeline.sources.note_validation import Note
from memory_pipeline.system import progress


class Step(NamedTuple):
    source: str
    action: Action


class Replay:
    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores, self._watch = stores, Watch()
        self.failures: list[Note] = []
        self.repeats = 0
        """How many of the failures earlier advice would have answered."""

    def play(self, steps: Iterable[Step]) -> None:
        in_order = sorted(steps, key=lambda step: step.action.time)
        watched = Watched(self._stores, [step.action for step in in_order])
        rules, played = project_rules(self._stores[0]), set()
        for source, action in progress.tracked(f"Learning {self._stores[0].project}", in_order):
            if action.id in played:  # A resumed conversation starts with a copy of the one before.
                continue
            played.add(action.id)
            event = event_of(action._replace(id=watched.id_of(action)), rules, self._watch)
            if isinstance(event, CommandRan) and event.run.verdict == "failed":
                self.failures.append(_as_evidence(source, event.run))
            if event is None or watched.was_dropped(action):
                continue
            if is_worth_keeping(event, self._watch):
                self._watch.apply(event)
            if isinstance(event, CommandRan):
                self._learn_from(event.run)

    def _learn_from(self, run: CommandRun) -> None:
        answers, watch = note_sightings(self._stores, run, self._watch), self._watch
        # When a lesson was taught is not known, so only those that were observed count as earlier.
        earlier = [answer for answer in answers if answer.known.signed.lesson.time]
        shown = worth_showing(earlier, attempt_of(run)) if run.verdict == "failed" else []
        self.repeats += bool(shown)
        for keys, lessons in map(as_shown, shown):
            watch.apply(FixShown(run.pairing, Offer(keys, lessons)))
        for trial in watch.trials:
            count_outcome(self._stores, trial)
        learn_ripe(self._stores, watch)
        watch.trials, watch.ripe = [], []


def _as_evidence(source: str, run: CommandRun) -> Note:
    text = f"$ {run.command}\n{Failure(run.evidence).signed().excerpt}"
    return Note(text, "", source, "L0", ["transcript", "failure"], {})
