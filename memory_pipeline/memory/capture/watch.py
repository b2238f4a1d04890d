"""What the `capture` stream means: a pure fold from runs to fixes and their outcomes."""

from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain import capture_events as c
from memory_pipeline.domain.capture_events import CommandRun, Offer
from memory_pipeline.memory.capture.changes import Changes, Fixed, Trial
from memory_pipeline.memory.capture.episodes import Episode
from memory_pipeline.signatures import digest
from memory_pipeline.signatures.error_categories import is_red_test

EXPIRY = 24 * 60 * 60
_MOST_OPEN = 40
_MOST_SIGNATURES, _OCCASIONS_EACH = 500, 10


class Ending(Struct, frozen=True):
    """How the latest failure ended. It has no `fixed` if it went away with no change in sight."""

    time: float
    failure: CommandRun
    fixed: Fixed | None


class Occasion(Struct, frozen=True, array_like=True):
    """One conversation's first sight of an error."""

    conversation: str
    run: str
    time: float


class Watch(Struct):
    open: dict[str, Episode] = {}
    """By `pairing`, the one that ran last at the end."""
    ripe: list[Fixed] = []
    trials: list[Trial] = []
    latest: Ending | None = None
    holds: dict[str, Offer] = {}
    """By actor, the correction that it was given in place of running its last command."""
    unchecked: dict[str, list[Trial]] = {}
    """By actor, the successes that rest on a fixer's pass, with nothing else done since."""
    occasions: dict[str, list[Occasion]] = {}
    """By signature, the latest conversations that met it. A lesson that comes later counts them."""

    def apply(self, event: c.CaptureEvent) -> None:
        match event:
            case c.CommandRan(run):
                self.expire(run.time)
                self._tell_others(run)
                self._judge_hold(run)
                self._judge_fixer(run)
                if run.verdict != "unclear" and run.steps:
                    self._pair(run)
                if run.verdict == "failed":
                    self._note_occasion(run)
            case c.FilesEdited(actor, edits):
                self.unchecked.pop(actor, None)
                for episode in self.open.values():
                    if episode.last.actor == actor:
                        episode.note_edits(edits)
            case c.FixShown(pairing, offer):
                if shown_for := self.open.get(pairing):
                    others = [other for other in shown_for.offers if other.keys != offer.keys]
                    shown_for.offers, shown_for.is_answered = [*others, offer], True
            case c.CommandHeld(_, actor, offer):
                self.holds = dict([*self.holds.items(), (actor, offer)][-_MOST_OPEN:])
            case c.Settled(ids):
                self.ripe = [fixed for fixed in self.ripe if fixed.failure.id not in ids]
                self.trials = [trial for trial in self.trials if trial.id not in ids]
            case c.Explained(id):
                self.open = {key: kept for key, kept in self.open.items() if kept.failure.id != id}
                if self.latest and self.latest.failure.id == id:
                    self.latest = None
            case c.BriefGiven() | c.FixApplied():
                pass
            case _:
                assert_never(event)

    def expire(self, now: float) -> None:
        recent = [item for item in self.open.items() if now - item[1].last.time <= EXPIRY]
        self.open = dict(recent[-_MOST_OPEN:])
        if self.latest and now - self.latest.time > EXPIRY:
            self.latest = None

    def conversation_of(self, run: CommandRun) -> str:
        """Name a run's conversation. With no agent, each episode is one of its own."""
        episode = self.open.get(run.pairing)
        is_in_episode = episode and episode.failure.time <= run.time
        first = episode.failure if episode and is_in_episode else run
        return digest([run.actor.partition("/")[0] or first.id])

    def occasions_of(self, failure: CommandRun) -> list[Occasion]:
        """Return a failure's own occasion, after those of earlier conversations with its error."""
        own = Occasion(self.conversation_of(failure), failure.id, failure.time)
        known = self.occasions.get(digest(failure.keys), [])
        return [*(other for other in known if other.time < own.time), own]

    def _tell_others(self, run: CommandRun) -> None:
        """A command that worked may be the fix for those that fail its actor in its checkout."""
        for pairing, episode in self.open.items():
            if (episode.last.checkout, episode.last.actor) == (run.checkout, run.actor):
                # What came before a line's main command ran, whatever became of that.
                is_whole = run.verdict == "passed" and pairing not in (run.pairing, *run.covers)
                episode.note(run.steps if is_whole else run.steps[:-1], run.output_file)

    def _judge_hold(self, run: CommandRun) -> None:
        offer = self.holds.pop(run.actor, None)
        if offer and (run.verdict == "passed" or run.shows(offer.keys)):
            changes = Changes((run.command,))
            self.trials.append(Trial(offer, run, run.verdict == "passed", changes))

    def _judge_fixer(self, run: CommandRun) -> None:
        """A fixer's pass stands for its checker's, unless that checker next fails as before."""
        roles = [step.role for step in run.steps if step.role != "look"]
        for trial in self.unchecked.pop(run.actor, ()) if roles else ():
            if len(roles) == 1 and run.pairing == trial.run.pairing and run.shows(trial.offer.keys):
                self.trials.append(replace(trial, worked=False, was_credited=True))

    def _pair(self, run: CommandRun) -> None:
        corrected = [fixed for link in run.corrects for fixed in self._correct(run, link)]
        for pairing in (*run.covers, run.pairing):
            self._advance(pairing, run)
        # A command that was refused, and now gets as far as a red test, has shown that it runs.
        has_run = is_red_test(run.summary, run.evidence) and all(
            fixed.failure.is_refused for fixed in corrected
        )
        if (episode := self.open.get(run.pairing)) and not has_run:
            episode.fixed[:0] = corrected
        elif corrected:
            self.ripe += corrected
            self.latest = Ending(run.time, corrected[-1].failure, corrected[-1])

    def _correct(self, run: CommandRun, link: c.Corrected) -> list[Fixed]:
        """Close a failure that a run has corrected, unless other changes may be what mattered."""
        episode = self.open.get(link.pairing)
        is_corrected = episode and episode.is_corrected_by(run, link)
        correction = link.correction
        # If a command passes from another folder, what else was done proves nothing either.
        has_moved = correction.is_explained and correction.new_folder not in ("", correction.folder)
        if is_corrected or (has_moved and link.pairing == run.pairing):
            self.open.pop(link.pairing, None)
        if not (episode and is_corrected):
            return []
        changes = Changes((link.text,))
        self.trials += episode.judge(run, changes)
        fixed = Fixed(episode.failure, run, changes, tuple(episode.tries), correction)
        return [*episode.fixed, fixed]

    def _advance(self, pairing: str, run: CommandRun) -> None:
        episode = self.open.pop(pairing, None)
        if episode is None or episode.is_left_behind(run):
            if run.verdict == "failed":
                self.open[pairing] = Episode(run, run, output_files=[run.output_file])
            return
        failure, changes = episode.failure, episode.changes_before(run)
        self.trials += (trials := episode.judge(run, changes))
        # Without an agent's reports, nothing shows that no file was edited after the fixer.
        if run.actor and run.verdict == "passed" and episode.is_fixer(run):
            self.unchecked = dict([*self.unchecked.items(), (run.actor, trials)][-_MOST_OPEN:])
        episode.advance(run, changes)
        if run.verdict != "passed":
            self.open[pairing] = episode
            return
        self.ripe += episode.fixed
        fixed = next((fixed for fixed in episode.fixed if fixed.after.id == run.id), None)
        self.latest = Ending(run.time, fixed.failure if fixed else failure, fixed)

    def _note_occasion(self, run: CommandRun) -> None:
        signature, conversation = digest(run.keys), self.conversation_of(run)
        known = self.occasions.pop(signature, [])
        if all(occasion.conversation != conversation for occasion in known):
            known.append(Occasion(conversation, run.id, run.time))
        self.occasions[signature] = known[-_OCCASIONS_EACH:]
        if len(self.occasions) > _MOST_SIGNATURES:
            del self.occasions[next(iter(self.occasions))]
