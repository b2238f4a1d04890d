"""One command, from its first failure until it passes."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain.capture_events import CommandRun, CommandStep, Corrected, Hunk, Offer
from memory_pipeline.memory.capture import hunks
from memory_pipeline.memory.capture.changes import Changes, Fixed, Trial, Try

_LONGEST = 20
"""How many commands, tries and errors an episode remembers, of each."""
_UNREADABLE = r"(?i)syntax|indentation|parse error|unterminated|never closed|expected .{1,9} before"
_STASH = r"git stash(?! pop| apply| drop| list)"


class Episode(Struct):
    failure: CommandRun
    """The first run that showed the present errors."""
    last: CommandRun
    steps: list[CommandStep] = []
    """What else was run since `last`."""
    edits: list[Hunk] = []
    """What its agent has reported editing since `last`."""
    tries: list[Try] = []
    fixed: list[Fixed] = []
    offers: list[Offer] = []
    """Fixes that were shown, and await a change."""
    hopes: list[tuple[Offer, Changes]] = []
    """Fixes after which their error gave way to another, which may only hide it."""
    output_files: list[str] = []
    is_answered: bool = False
    """Whether a fix was shown for `last`."""

    def note(self, steps: Iterable[CommandStep], output_file: str) -> None:
        own = {step.text for step in self.last.steps}
        self.steps += [step for step in steps if step.text not in own and step.role != "look"]
        self.output_files += [output_file] if output_file else []
        del self.steps[:-_LONGEST], self.output_files[:-_LONGEST]

    def note_edits(self, edits: Iterable[Hunk]) -> None:
        top = f"{self.last.checkout.rstrip('/')}/"
        tried = [hunk for one in self.tries for hunk in one.changes.edits]
        for edit in (edit for edit in edits if edit.path.startswith(top)):
            own = replace(edit, path=edit.path.removeprefix(top))
            if own not in self.edits:  # Two installations of the hook report everything twice.
                self.edits = hunks.combined(self.edits, [hunks.widened(own, [*tried, *self.edits])])
        del self.edits[: -3 * _LONGEST]

    def is_left_behind(self, run: CommandRun) -> bool:
        """Whether a run is of other code: another branch, or without the work that was stashed."""
        stashes = [step.text for step in self.steps if step.text.startswith("git stash")]
        is_stashed = bool(stashes and re.match(_STASH, stashes[-1]))
        return (run.is_elsewhere or is_stashed) and not run.program.startswith("git")

    def is_corrected_by(self, run: CommandRun, link: Corrected) -> bool:
        """Whether a changed form of the command is what mattered, of all that was done."""
        correction = link.correction
        again = f"{link.text} {self.last.command}"
        others = [step for step in self.steps if step.text.rpartition("&& ")[2] not in again]
        is_prompt = len(others) <= (_LONGEST // 2 if correction.is_explained else 1)
        if correction.locates_program:  # Whatever else was done, the program had to be found.
            return True
        if correction.is_explained and (
            correction.removed or correction.head != correction.new_head
        ):
            # The error names what was changed. Only an installation can have made that right.
            return is_prompt and not any("install" in step.text for step in others)
        has_commands = any(step.role == "change" for step in others)
        return is_prompt and not (has_commands or self._edits(run, is_alone=False))

    def is_fixer(self, run: CommandRun) -> bool:
        """Whether a run is the failed checker's own fixer, as `lint:fix` is of `lint`."""
        is_change = run.steps[-1].role == "change" != self.last.steps[-1].role
        return is_change and run.pairing == self.last.pairing

    def changes_before(self, run: CommandRun) -> Changes:
        roles = ("change", "ledger") if run.program.startswith("git") else ("change",)
        commands = [step.text for step in self.steps if step.role in roles]
        if self.is_fixer(run) or set(run.options) - set(self.last.options):
            commands.append(run.steps[-1].text)
        edits = self._edits(run, is_alone=not commands)
        if not commands and not edits:
            # People rebuild in passing. Alone, that counts.
            commands = [step.text for step in self.steps if step.role == "build"]
        return Changes(tuple(dict.fromkeys(commands)), tuple(edits))

    def judge(self, run: CommandRun, changes: Changes) -> list[Trial]:
        """The outcomes that a run decides: success on a pass, failure if an error is back."""
        has_passed = run.verdict == "passed"
        if changes.is_an_attempt() or (changes and has_passed):
            self.hopes += [(offer, changes) for offer in self.offers]
            self.offers = []
        self.offers = [offer for offer in self.offers if run.shows(offer.keys)]
        decided = [hope for hope in self.hopes if has_passed or run.shows(hope[0].keys)]
        self.hopes = [hope for hope in self.hopes if hope not in decided]
        return [Trial(offer, run, has_passed, tried) for offer, tried in decided]

    def advance(self, run: CommandRun, changes: Changes) -> None:
        """Take in the next run of the command."""
        own = self._without_tries(changes)
        if run.shows(self.failure.keys):
            self.tries += [Try(own)] if own else []
        else:
            self._close_stage(run, own or changes)
        for one in [one for one in self.fixed if one.gone() & set(run.keys)]:
            self.fixed.remove(one)
            self.tries[:0] = [*one.tries, Try(one.changes, is_in_place=False)]
        self.last, self.steps, self.edits, self.is_answered = run, [], [], False
        del self.tries[:-_LONGEST], self.fixed[:-_LONGEST]

    def _edits(self, run: CommandRun, *, is_alone: bool) -> list[Hunk]:
        edits = [hunk for hunk in (*self.edits, *run.edits) if hunk.path not in self.output_files]
        return hunks.relevant(edits, f"{self.failure.evidence} {run.command}", is_alone=is_alone)

    def _without_tries(self, changes: Changes) -> Changes:
        tried = [hunk for one in self.tries for hunk in one.changes.edits]
        self.tries = [
            Try(
                one.changes, one.is_in_place and not hunks.touches(changes.edits, one.changes.edits)
            )
            for one in self.tries
        ]
        return Changes(changes.commands, tuple(hunks.without_tries(changes.edits, tried)))

    def _close_stage(self, run: CommandRun, changes: Changes) -> None:
        if self.fixed and self._was_a_detour(self.fixed[-1], changes):
            earlier = self.fixed.pop()
            commands = (*earlier.changes.commands, *changes.commands)
            changes = Changes(commands, tuple(hunks.combined(earlier.changes.edits, changes.edits)))
            self.failure = earlier.failure
            self.tries = [*earlier.tries, Try(earlier.changes, is_in_place=False)]
            if run.shows(self.failure.keys):
                self.tries += [Try(changes)] if changes else []
                return
        if changes:
            self.fixed.append(Fixed(self.failure, run, changes, tuple(self.tries)))
        self.failure, self.tries = run, []

    def _was_a_detour(self, earlier: Fixed, changes: Changes) -> bool:
        """Whether the present error came of a bad edit, which only hid the error before it.

        That shows if the edit is taken back, or is rewritten after it left the code unreadable or
        the same test failing.
        """
        tried, summary = earlier.changes.edits, self.failure.summary
        if hunks.undoes(changes.edits, tried) and not earlier.changes.commands:
            return True
        test = re.match(r"(?i).+?: (?=assert|expect)", summary)
        is_same_test = bool(test and earlier.failure.summary.startswith(test[0]))
        is_suspect = is_same_test or bool(re.search(_UNREADABLE, summary))
        return is_suspect and hunks.touches(changes.edits, tried)
