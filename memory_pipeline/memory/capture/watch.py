"""What the `capture` stream means: a pure fold from runs to fixes and their outcomes."""

from typing import assert_never

from msgspec import Struct

from memory_pipeline.memory.capture.changes import Fixed, Trial
from memory_pipeline.memory.capture.episodes import Episode
from memory_pipeline.records import captures as c
from memory_pipeline.records.captures import CommandRun

EXPIRY = 24 * 60 * 60
_MOST_OPEN = 40


class Ending(Struct, frozen=True):
    """How the latest failure ended. It has no `fixed` if it went away with no change in sight."""

    time: float
    failure: CommandRun
    fixed: Fixed | None


class Watch(Struct):
    open: dict[str, Episode] = {}
    """By `pairing`, the one that ran last at the end."""
    ripe: list[Fixed] = []
    trials: list[Trial] = []
    latest: Ending | None = None

    def apply(self, event: c.CaptureEvent) -> None:
        match event:
            case c.CommandRan(run):
                self.expire(run.time)
                self._tell_others(run)
                if run.verdict != "unclear" and run.steps:
                    self._pair(run)
            case c.FilesEdited(actor, edits):
                for one in self.open.values():
                    if one.last.actor == actor:
                        one.note_edits(edits)
            case c.FixShown(pairing, offer):
                if episode := self.open.get(pairing):
                    others = [one for one in episode.offers if one.keys != offer.keys]
                    episode.offers = [*others, offer]
            case c.Settled(ids):
                self.ripe = [one for one in self.ripe if one.failure.id not in ids]
                self.trials = [one for one in self.trials if one.id not in ids]
            case c.Explained(id):
                self.open = {key: one for key, one in self.open.items() if one.failure.id != id}
                if self.latest and self.latest.failure.id == id:
                    self.latest = None
            case _:
                assert_never(event)

    def expire(self, now: float) -> None:
        recent = [item for item in self.open.items() if now - item[1].last.time <= EXPIRY]
        self.open = dict(recent[-_MOST_OPEN:])
        if self.latest and now - self.latest.time > EXPIRY:
            self.latest = None

    def _tell_others(self, run: CommandRun) -> None:
        """A command that worked may be the fix for those that fail its actor in its checkout."""
        for pairing, episode in self.open.items():
            if (episode.last.checkout, episode.last.actor) == (run.checkout, run.actor):
                # What came before a line's main command ran, whatever became of that.
                is_whole = run.verdict == "passed" and pairing != run.pairing
                episode.note(run.steps if is_whole else run.steps[:-1], run.output_file)

    def _pair(self, run: CommandRun) -> None:
        episode = self.open.pop(run.pairing, None)
        if episode is None or episode.is_left_behind(run):
            if run.verdict == "failed":
                self.open[run.pairing] = Episode(run, run, output_files=[run.output_file])
            return
        failure, changes = episode.failure, episode.changes_before(run)
        self.trials += episode.judge(run, changes)
        episode.advance(run, changes)
        if run.verdict != "passed":
            self.open[run.pairing] = episode
            return
        self.ripe += episode.fixed
        fixed = next((one for one in episode.fixed if one.after.id == run.id), None)
        self.latest = Ending(run.time, fixed.failure if fixed else failure, fixed)
