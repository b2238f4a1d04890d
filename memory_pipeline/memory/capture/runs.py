"""Describe one run of a command, in the light of the failures that are open."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline import signatures
from memory_pipeline.domain.capture_events import KEPT_LENGTH, CommandRun
from memory_pipeline.domain.errors import InputError
from memory_pipeline.domain.records import ID_LENGTH
from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.memory.capture.invocations import Invocation, invocation
from memory_pipeline.memory.capture.places import Place, place_of
from memory_pipeline.memory.capture.relations import corrected_failures, covered_failures
from memory_pipeline.memory.capture.verdicts import may_have_failed, verdict_on
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.redaction import redact
from memory_pipeline.signatures import Failure
from memory_pipeline.system.text import clean

_LONGEST = 100_000


class Command:
    """A command line, and where and by which agent it is run."""

    def __init__(self, line: str, cwd: Path, actor: str = "") -> None:
        if not isinstance(line, str) or not line.strip():
            raise InputError("The command is empty. Give the command line that was run.")
        self.text = redact(clean(line[:_LONGEST]).strip()).text
        self.line = invocation(self.text)
        self._cwd, self._actor = cwd, actor

    def place(self, watch: Watch, line: Invocation | None = None) -> tuple[Place, str]:
        """Where it runs, and the name under which its runs are paired."""
        line = line or self.line
        own = (one.last for one in watch.open.values() if one.last.actor == self._actor)
        place = place_of(
            self._cwd, line.moves, {run.checkout for run in own if run.tree or run.actor}
        )
        return place, self._pairing(place, line.words)

    def ran(
        self, exit: int, text: str | None, rules: Sequence[Rule], watch: Watch
    ) -> tuple[CommandRun, Place]:
        failure = Failure(text or "", rules)
        line = invocation(self.text, exit, failure)
        place, pairing = self.place(watch, line)
        run = CommandRun(
            id=os.urandom(ID_LENGTH // 2).hex(),
            time=round(time.time(), 3),
            command=self.text[:KEPT_LENGTH],
            exit=exit,
            verdict=verdict_on(line, exit, failure, text),
            checkout=clean(str(place.top)),
            pairing=pairing,
            program=line.program,
            steps=line.steps,
            options=line.options,
            launcher=line.launcher,
            actor=self._actor,
            cwd=clean(str(self._cwd)),
            place=line.place,
            is_refused=line.is_refused,
        )
        episode = watch.open.get(pairing)
        # Agents pipe most of what they run, and say nothing of the status behind the pipe. Output
        # that is cut in another way than last time would pass for another error.
        is_comparable = not episode or episode.failure.command == run.command
        if self._actor and is_comparable and may_have_failed(line, exit, failure):
            run = replace(run, verdict="failed")
        run = _with_failure(run, line, failure, watch)
        covers = covered_failures(run, line, watch, lambda words: self._pairing(place, words))
        return replace(run, covers=covers, corrects=corrected_failures(run, line, watch)), place

    def _pairing(self, place: Place, words: Sequence[str]) -> str:
        return signatures.digest([clean("\n".join([self._actor, str(place.part), *words]))])


def _with_failure(run: CommandRun, line: Invocation, failure: Failure, watch: Watch) -> CommandRun:
    """Add what is kept of the output: nothing, unless the run failed."""
    signed = replace(run, keys=tuple(cause.key for cause in failure.causes))
    if run.verdict == "failed":
        tool = failure.tool_behind(run.program.partition(" ")[0])
        summary = signatures.summary_of(failure.causes)
        words = line.words if len(run.command) < KEPT_LENGTH else ()
        return replace(signed, tool=tool, evidence=failure.evidence(), summary=summary, words=words)
    episode = watch.open.get(run.pairing)
    if run.exit == 0 and episode and signed.shows(episode.failure.keys):
        return replace(signed, verdict="repeated")
    return run
