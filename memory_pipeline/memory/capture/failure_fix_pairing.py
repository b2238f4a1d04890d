"""Pair each failure with its fix: a pure fold over the events of the `capture` stream.

A command's first failure opens an episode, which collects the commands and edits that follow. When
the command passes, the episode yields the fixes that were observed, and the outcomes of the stored
fixes that were shown.
"""

import re
from collections.abc import Iterable
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain import capture_events as c
from memory_pipeline.domain.capture_events import CommandRun, CommandStep, Corrected, Hunk, Offer
from memory_pipeline.domain.lessons import Correction
from memory_pipeline.memory.capture import diffs
from memory_pipeline.memory.capture.diffs import ChangeSet
from memory_pipeline.signatures.error_categories import is_red_test
from memory_pipeline.signatures.failure import digest

_MAX_EPISODE_ITEMS = 20
_BAD_SYNTAX = r"(?i)syntax|indentation|parse error|unterminated|never closed|expected .{1,9} before"
_STASH = r"git stash(?! pop| apply| drop| list)"

EXPIRY_SECONDS = 24 * 60 * 60
_MAX_OPEN = 40
_MAX_SIGNATURES, _MAX_OCCURRENCES = 500, 10


class FailedAttempt(Struct, frozen=True):
    """Changes after which the same failure came back."""

    changes: ChangeSet
    is_in_place: bool = True

    def describe(self) -> str:
        stays = self.is_in_place and self.changes.edits and self.changes.is_an_attempt()
        remark = " (left in place, so it may be needed as well)" if stays else ""
        return self.changes.describe() + remark


class ObservedFix(Struct, frozen=True):
    """Changes after which some errors went away. They become a lesson once the command passes."""

    failure: CommandRun
    after: CommandRun
    changes: ChangeSet
    tries: tuple[FailedAttempt, ...]
    correction: Correction | None = None

    def gone(self) -> set[str]:
        """Return the keys of the errors that went away."""
        return set(self.failure.keys) - set(self.after.keys)


class FixTrial(Struct, frozen=True):
    """The changes made after stored fixes were shown for an error, and whether they worked.

    The result counts only for a shown fix that those changes carry out.
    """

    offer: Offer
    run: CommandRun
    worked: bool
    changes: ChangeSet
    was_credited: bool = False

    @property
    def id(self) -> str:
        return f"{self.run.id}/outcomes"


class FailureEpisode(Struct):
    """The history of one command, from its first failure until it passes."""

    failure: CommandRun
    """The first run that showed the current errors."""
    last: CommandRun
    steps: list[CommandStep] = []
    """The other commands run since `last`."""
    edits: list[Hunk] = []
    """The edits that the agent reported since `last`."""
    tries: list[FailedAttempt] = []
    fixed: list[ObservedFix] = []
    offers: list[Offer] = []
    """Fixes that were shown, with no change made since."""
    hopes: list[tuple[Offer, ChangeSet]] = []
    """Shown fixes whose error was replaced by another, which may only be hiding it."""
    output_files: list[str] = []
    is_answered: bool = False
    """Whether a fix was shown for `last`."""

    def note(self, steps: Iterable[CommandStep], output_file: str) -> None:
        """Remember the steps of another command as possible fixes, and its output file."""
        own = {step.text for step in self.last.steps}
        self.steps += [step for step in steps if step.text not in own and step.role != "look"]
        self.output_files += [output_file] if output_file else []
        del self.steps[:-_MAX_EPISODE_ITEMS], self.output_files[:-_MAX_EPISODE_ITEMS]

    def note_edits(self, edits: Iterable[Hunk]) -> None:
        """Remember the edits that the agent reported within this episode's checkout."""
        top = f"{self.last.checkout.rstrip('/')}/"
        tried = [hunk for attempt in self.tries for hunk in attempt.changes.edits]
        for edit in (edit for edit in edits if edit.path.startswith(top)):
            own = replace(edit, path=edit.path.removeprefix(top))
            if own not in self.edits:  # Two installations of the hook report everything twice.
                own = diffs.widen_to_line(own, [*tried, *self.edits])
                self.edits = diffs.combine_edits(self.edits, [own])
        del self.edits[: -3 * _MAX_EPISODE_ITEMS]

    def is_on_other_code(self, run: CommandRun) -> bool:
        """Return whether a run is on different code: another branch, or after `git stash`."""
        stashes = [step.text for step in self.steps if step.text.startswith("git stash")]
        is_stashed = bool(stashes and re.match(_STASH, stashes[-1]))
        return (run.is_elsewhere or is_stashed) and not run.program.startswith("git")

    def is_corrected_by(self, run: CommandRun, link: Corrected) -> bool:
        """Return whether the change to the command, rather than other work, ended the error."""
        correction = link.correction
        again = f"{link.text} {self.last.command}"
        others = [step for step in self.steps if step.text.rpartition("&& ")[2] not in again]
        is_prompt = len(others) <= (_MAX_EPISODE_ITEMS // 2 if correction.is_explained else 1)
        if correction.locates_program:  # The program had to be found in any case.
            return True
        changes_a_word = correction.removed or correction.head != correction.new_head
        if correction.is_explained and changes_a_word:
            # The error names the changed word, so only an installation could be the fix instead.
            return is_prompt and not any("install" in step.text for step in others)
        has_commands = any(step.role == "change" for step in others)
        return is_prompt and not (has_commands or self._edits(run, is_alone=False))

    def is_fixer(self, run: CommandRun) -> bool:
        """Return whether a run is the failed checker's own fixer, as `lint:fix` is for `lint`."""
        is_change = run.steps[-1].role == "change" != self.last.steps[-1].role
        return is_change and run.pairing == self.last.pairing

    def changes_before(self, run: CommandRun) -> ChangeSet:
        """Return the commands and edits between the episode's last run and this one."""
        roles = ("change", "ledger") if run.program.startswith("git") else ("change",)
        commands = [step.text for step in self.steps if step.role in roles]
        if self.is_fixer(run) or set(run.options) - set(self.last.options):
            commands.append(run.steps[-1].text)
        edits = self._edits(run, is_alone=not commands)
        if not commands and not edits:
            # People rebuild routinely, so a build counts only if nothing else was done.
            commands = [step.text for step in self.steps if step.role == "build"]
        return ChangeSet(tuple(dict.fromkeys(commands)), tuple(edits))

    def judge(self, run: CommandRun, changes: ChangeSet) -> list[FixTrial]:
        """Return the results of shown fixes: success if a run passes, failure if errors recur."""
        has_passed = run.verdict == "passed"
        if changes.is_an_attempt() or (changes and has_passed):
            self.hopes += [(offer, changes) for offer in self.offers]
            self.offers = []
        self.offers = [offer for offer in self.offers if run.shows(offer.keys)]
        decided = [hope for hope in self.hopes if has_passed or run.shows(hope[0].keys)]
        self.hopes = [hope for hope in self.hopes if hope not in decided]
        return [FixTrial(offer, run, has_passed, tried) for offer, tried in decided]

    def advance(self, run: CommandRun, changes: ChangeSet) -> None:
        """Update the episode with the command's next run, and the changes made before it."""
        own = self._without_failed_attempts(changes)
        if run.shows(self.failure.keys):
            self.tries += [FailedAttempt(own)] if own else []
        else:
            self._close_stage(run, own or changes)
        for fix in [fix for fix in self.fixed if fix.gone() & set(run.keys)]:
            self.fixed.remove(fix)
            self.tries[:0] = [*fix.tries, FailedAttempt(fix.changes, is_in_place=False)]
        self.last, self.steps, self.edits, self.is_answered = run, [], [], False
        del self.tries[:-_MAX_EPISODE_ITEMS], self.fixed[:-_MAX_EPISODE_ITEMS]

    def _edits(self, run: CommandRun, *, is_alone: bool) -> list[Hunk]:
        edits = [hunk for hunk in (*self.edits, *run.edits) if hunk.path not in self.output_files]
        output = f"{self.failure.evidence} {run.command}"
        return diffs.relevant_edits(edits, output, is_alone=is_alone)

    def _without_failed_attempts(self, changes: ChangeSet) -> ChangeSet:
        tried = [hunk for attempt in self.tries for hunk in attempt.changes.edits]
        for at, attempt in enumerate(self.tries):
            if diffs.touches(changes.edits, attempt.changes.edits):
                self.tries[at] = replace(attempt, is_in_place=False)
        return ChangeSet(changes.commands, tuple(diffs.subtract_attempts(changes.edits, tried)))

    def _close_stage(self, run: CommandRun, changes: ChangeSet) -> None:
        """Record the changes as a fix for the current error, which the run no longer shows."""
        if self.fixed and self._only_hid_error(self.fixed[-1], changes):
            earlier = self.fixed.pop()
            edits = diffs.combine_edits(earlier.changes.edits, changes.edits)
            changes = ChangeSet((*earlier.changes.commands, *changes.commands), tuple(edits))
            self.failure = earlier.failure
            self.tries = [*earlier.tries, FailedAttempt(earlier.changes, is_in_place=False)]
            if run.shows(self.failure.keys):
                self.tries += [FailedAttempt(changes)] if changes else []
                return
        if changes:
            self.fixed.append(ObservedFix(self.failure, run, changes, tuple(self.tries)))
        self.failure, self.tries = run, []

    def _only_hid_error(self, earlier: ObservedFix, changes: ChangeSet) -> bool:
        """Return whether the current error came from a bad edit that only hid the previous error.

        That is so if the edit is reverted, or is rewritten after it left a syntax error or the same
        test failing.
        """
        tried, summary = earlier.changes.edits, self.failure.summary
        if diffs.undoes(changes.edits, tried) and not earlier.changes.commands:
            return True
        test = re.match(r"(?i).+?: (?=assert|expect)", summary)
        is_same_test = bool(test and earlier.failure.summary.startswith(test[0]))
        is_suspect = is_same_test or bool(re.search(_BAD_SYNTAX, summary))
        return is_suspect and diffs.touches(changes.edits, tried)


class FailureEnding(Struct, frozen=True):
    """How the latest failure ended. `fixed` is `None` if it ended with no visible change."""

    time: float
    failure: CommandRun
    fixed: ObservedFix | None


class FirstOccurrence(Struct, frozen=True, array_like=True):
    """The first time that one conversation met an error."""

    conversation: str
    run: str
    time: float


class PairingState(Struct):
    """The open failures, and the fixes and outcomes that are waiting to be stored."""

    open: dict[str, FailureEpisode] = {}
    """The open failures by pairing key, least recently run first."""
    ripe: list[ObservedFix] = []
    """Fixes whose command has passed, and that are not yet stored as lessons."""
    trials: list[FixTrial] = []
    latest: FailureEnding | None = None
    holds: dict[str, Offer] = {}
    """By actor, the correction shown when its last command was held instead of run."""
    unchecked: dict[str, list[FixTrial]] = {}
    """By actor, the successes that rest only on a fixer's pass, with nothing done since."""
    occasions: dict[str, list[FirstOccurrence]] = {}
    """By error signature, the latest conversations that met it, for a later lesson to count."""

    def apply(self, event: c.CaptureEvent) -> None:
        match event:
            case c.CommandRan(run):
                self.expire(run.time)
                self._note_possible_fixes(run)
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
                self.holds = dict([*self.holds.items(), (actor, offer)][-_MAX_OPEN:])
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
        """Drop open failures whose command last ran over a day ago, and all but the latest 40."""
        recent = [item for item in self.open.items() if now - item[1].last.time <= EXPIRY_SECONDS]
        self.open = dict(recent[-_MAX_OPEN:])
        if self.latest and now - self.latest.time > EXPIRY_SECONDS:
            self.latest = None

    def has_open_failure(self, actor: str) -> bool:
        return any(episode.last.actor == actor for episode in self.open.values())

    def conversation_of(self, run: CommandRun) -> str:
        """Return the id of a run's conversation. Without an agent, each episode counts as one."""
        episode = self.open.get(run.pairing)
        is_in_episode = episode and episode.failure.time <= run.time
        first = episode.failure if episode and is_in_episode else run
        return digest([run.actor.partition("/")[0] or first.id])

    def occasions_of(self, failure: CommandRun) -> list[FirstOccurrence]:
        """Return the occurrences of a failure's error in earlier conversations, then its own."""
        own = FirstOccurrence(self.conversation_of(failure), failure.id, failure.time)
        known = self.occasions.get(digest(failure.keys), [])
        return [*(other for other in known if other.time < own.time), own]

    def _note_possible_fixes(self, run: CommandRun) -> None:
        """Note a run's steps as possible fixes for its actor's open failures in that checkout."""
        for pairing, episode in self.open.items():
            if (episode.last.checkout, episode.last.actor) == (run.checkout, run.actor):
                # The steps before a line's main command ran even if that command failed.
                is_whole = run.verdict == "passed" and pairing not in (run.pairing, *run.covers)
                episode.note(run.steps if is_whole else run.steps[:-1], run.output_file)

    def _judge_hold(self, run: CommandRun) -> None:
        """If the agent's last command was blocked, record whether the run after it passed."""
        offer = self.holds.pop(run.actor, None)
        if offer and (run.verdict == "passed" or run.shows(offer.keys)):
            changes = ChangeSet((run.command,))
            self.trials.append(FixTrial(offer, run, run.verdict == "passed", changes))

    def _judge_fixer(self, run: CommandRun) -> None:
        """Revoke the success of a fixer (`lint:fix`) if its checker then fails the same way."""
        roles = [step.role for step in run.steps if step.role != "look"]
        for trial in self.unchecked.pop(run.actor, ()) if roles else ():
            if len(roles) == 1 and run.pairing == trial.run.pairing and run.shows(trial.offer.keys):
                self.trials.append(replace(trial, worked=False, was_credited=True))

    def _pair(self, run: CommandRun) -> None:
        corrected = [fixed for link in run.corrects for fixed in self._correct(run, link)]
        for pairing in (*run.covers, run.pairing):
            self._advance(pairing, run)
        # A command that was refused, and now gets as far as a red test, has shown that it runs.
        were_refused = all(fixed.failure.is_refused for fixed in corrected)
        has_run = were_refused and is_red_test(run.summary, run.evidence)
        if (episode := self.open.get(run.pairing)) and not has_run:
            episode.fixed[:0] = corrected
        elif corrected:
            self.ripe += corrected
            self.latest = FailureEnding(run.time, corrected[-1].failure, corrected[-1])

    def _correct(self, run: CommandRun, link: c.Corrected) -> list[ObservedFix]:
        """Close a failure that a changed command got past. Return its fixes, or none if unsure."""
        episode = self.open.get(link.pairing)
        is_corrected = episode and episode.is_corrected_by(run, link)
        correction = link.correction
        # A pass from another folder is no evidence for the other changes either.
        has_moved = correction.is_explained and correction.new_folder not in ("", correction.folder)
        if is_corrected or (has_moved and link.pairing == run.pairing):
            self.open.pop(link.pairing, None)
        if not (episode and is_corrected):
            return []
        changes = ChangeSet((link.text,))
        self.trials += episode.judge(run, changes)
        fixed = ObservedFix(episode.failure, run, changes, tuple(episode.tries), correction)
        return [*episode.fixed, fixed]

    def _advance(self, pairing: str, run: CommandRun) -> None:
        episode = self.open.pop(pairing, None)
        if episode is None or episode.is_on_other_code(run):
            if run.verdict == "failed":
                self.open[pairing] = FailureEpisode(run, run, output_files=[run.output_file])
            return
        failure, changes = episode.failure, episode.changes_before(run)
        self.trials += (trials := episode.judge(run, changes))
        # Without an agent's reports, nothing shows that no file was edited after the fixer.
        if run.actor and run.verdict == "passed" and episode.is_fixer(run):
            self.unchecked = dict([*self.unchecked.items(), (run.actor, trials)][-_MAX_OPEN:])
        episode.advance(run, changes)
        if run.verdict != "passed":
            self.open[pairing] = episode
            return
        self.ripe += episode.fixed
        fixed = next((fixed for fixed in episode.fixed if fixed.after.id == run.id), None)
        self.latest = FailureEnding(run.time, fixed.failure if fixed else failure, fixed)

    def _note_occasion(self, run: CommandRun) -> None:
        signature, conversation = digest(run.keys), self.conversation_of(run)
        known = self.occasions.pop(signature, [])
        if all(occasion.conversation != conversation for occasion in known):
            known.append(FirstOccurrence(conversation, run.id, run.time))
        self.occasions[signature] = known[-_MAX_OCCURRENCES:]
        if len(self.occasions) > _MAX_SIGNATURES:
            del self.occasions[next(iter(self.occasions))]
