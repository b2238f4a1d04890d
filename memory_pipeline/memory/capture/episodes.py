"""What the `capture` stream means: a pure fold from runs to fixes and their outcomes."""

from typing import assert_never

from msgspec import Struct

from memory_pipeline.memory.capture.hunks import in_words, relevant, undoes, without_tries
from memory_pipeline.records import captures as c
from memory_pipeline.records.captures import Hunk, Offer, Run, Step

EXPIRY = 24 * 60 * 60
_MOST_OPEN = 40
_LONGEST = 20
"""How many commands, tries and errors an episode remembers, of each."""


class Changes(Struct, frozen=True):
    """What was done between two runs of a command."""

    commands: tuple[str, ...] = ()
    edits: tuple[Hunk, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.commands or self.edits)

    def in_words(self) -> str:
        phrases = [*(f"run `{command}`" for command in self.commands), *in_words(self.edits)]
        sentence = "; ".join(phrases[:8]) + f"; and {len(phrases) - 8} more" * (len(phrases) > 8)
        return sentence[:1].upper() + sentence[1:]


class Fixed(Struct, frozen=True):
    """Causes that went away after some changes. It is a lesson once the command has passed."""

    failure: Run
    after: Run
    changes: Changes
    tries: tuple[Changes, ...]

    def gone(self) -> set[str]:
        return set(self.failure.keys) - set(self.after.keys)


class Trial(Struct, frozen=True):
    """The outcome of a fix that was shown."""

    offer: Offer
    run: str
    command: str
    worked: bool
    changes: Changes

    @property
    def id(self) -> str:
        return f"{self.run}/outcomes"


class Episode(Struct):
    """A command that fails, from its first failure until it passes."""

    failure: Run
    """The first run that showed the present errors."""
    last: Run
    steps: list[Step] = []
    """What else was run since `last`."""
    tries: list[Changes] = []
    fixed: list[Fixed] = []
    offers: list[Offer] = []
    output_files: list[str] = []

    def changes_before(self, run: Run) -> Changes:
        own = {step.text for step in self.last.steps}
        steps = [*self.steps, *(step for step in run.steps[:-1] if step.text not in own)]
        roles = ("change", "ledger") if run.program.startswith("git") else ("change",)
        commands = [step.text for step in steps if step.role in roles]
        is_run_otherwise = set(run.options) - set(self.last.options)
        commands += [run.steps[-1].text] if is_run_otherwise else []
        edits = [
            hunk for hunk in run.edits if hunk.path not in (*self.output_files, run.output_file)
        ]
        edits = relevant(edits, f"{self.failure.evidence} {run.command}", is_alone=not commands)
        if not commands and not edits:
            # People rebuild, or start a command in another way, in passing. Alone, that counts.
            commands = [step.text for step in steps if step.role == "build"]
            commands += [run.steps[-1].text] if run.launcher != self.last.launcher else []
        return Changes(tuple(dict.fromkeys(commands)), tuple(edits))

    def advance(self, run: Run, changes: Changes) -> None:
        """Take in the next run of the command."""
        tried = [hunk for one in self.tries for hunk in one.edits]
        own = Changes(changes.commands, tuple(without_tries(changes.edits, tried)))
        if set(self.failure.keys) <= set(run.keys):
            self.tries += [own] if own else []
        else:
            self._close_stage(run, own or changes)
        self._reopen_what_came_back(run)
        self.last, self.steps = run, []
        del self.tries[:-_LONGEST], self.fixed[:-_LONGEST]

    def _close_stage(self, run: Run, changes: Changes) -> None:
        previous = self.fixed[-1] if self.fixed else None
        if (
            previous
            and not previous.changes.commands
            and undoes(changes.edits, previous.changes.edits)
        ):
            # The last error was only hidden, by a try that has now been taken back.
            self.fixed.pop()
            self.failure, self.tries = previous.failure, [*previous.tries, previous.changes]
            changes = Changes(
                changes.commands, tuple(without_tries(changes.edits, previous.changes.edits))
            )
            if set(self.failure.keys) <= set(run.keys):
                self.tries += [changes] if changes else []
                return
        if changes:
            self.fixed.append(Fixed(self.failure, run, changes, tuple(self.tries)))
        self.failure, self.tries = run, []

    def _reopen_what_came_back(self, run: Run) -> None:
        for one in [one for one in self.fixed if one.gone() & set(run.keys)]:
            self.fixed.remove(one)
            self.tries = [*one.tries, one.changes, *self.tries]


class Watch(Struct):
    open: dict[str, Episode] = {}
    """By `pairing`, the one that ran last at the end."""
    ripe: list[Fixed] = []
    trials: list[Trial] = []
    unexplained: Run | None = None
    """The latest failure that went away with no change in sight."""

    def apply(self, event: c.CaptureEvent) -> None:
        match event:
            case c.CommandRan(run):
                self.expire(run.time)
                self._tell_others(run)
                if run.verdict != "unclear" and run.steps:
                    self._pair(run)
            case c.FixShown(pairing, offer):
                if episode := self.open.get(pairing):
                    episode.offers = [
                        *(one for one in episode.offers if one.keys != offer.keys),
                        offer,
                    ]
            case c.Settled(ids):
                self.ripe = [one for one in self.ripe if one.failure.id not in ids]
                self.trials = [one for one in self.trials if one.id not in ids]
                self.open = {
                    key: one for key, one in self.open.items() if one.failure.id not in ids
                }
                if self.unexplained and self.unexplained.id in ids:
                    self.unexplained = None
            case _:
                assert_never(event)

    def expire(self, now: float) -> None:
        recent = [item for item in self.open.items() if now - item[1].last.time <= EXPIRY]
        self.open = dict(recent[-_MOST_OPEN:])
        if self.unexplained and now - self.unexplained.time > EXPIRY:
            self.unexplained = None

    def _tell_others(self, run: Run) -> None:
        """A command that worked may be the fix for others that fail in its checkout."""
        for episode in self.open.values():
            if episode.last.checkout != run.checkout:
                continue
            episode.output_files = [*dict.fromkeys([*episode.output_files, run.output_file])][
                -_LONGEST:
            ]
            is_same = run.pairing == episode.last.pairing
            # What came before a line's main command ran, whatever became of that.
            steps = run.steps if run.verdict == "passed" and not is_same else run.steps[:-1]
            if not is_same or run.verdict == "unclear":
                own = {step.text for step in episode.last.steps}
                episode.steps = [*episode.steps, *(one for one in steps if one.text not in own)][
                    -_LONGEST:
                ]

    def _pair(self, run: Run) -> None:
        episode = self.open.pop(run.pairing, None)
        if episode is None:
            if run.verdict == "failed":
                self.open[run.pairing] = Episode(run, run, output_files=[run.output_file])
            return
        if changes := episode.changes_before(run):
            self.trials += [
                Trial(offer, run.id, run.command, not set(offer.keys) <= set(run.keys), changes)
                for offer in episode.offers
            ]
            episode.offers = []
        episode.offers = [one for one in episode.offers if set(one.keys) <= set(run.keys)]
        failure = episode.failure
        episode.advance(run, changes)
        if run.verdict != "passed":
            self.open[run.pairing] = episode
        else:
            self.ripe += episode.fixed
            self.unexplained = None if changes else failure
