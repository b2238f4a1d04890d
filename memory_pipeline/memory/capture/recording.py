"""Record one run of a command."""

import os
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline import signatures
from memory_pipeline.errors import InputError
from memory_pipeline.memory.capture.invocations import Invocation, invocation
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.places import place_of, working_folder
from memory_pipeline.memory.capture.settling import settle_lessons, settle_trials
from memory_pipeline.memory.capture.trees import Checkout, Tree
from memory_pipeline.memory.capture.verdicts import verdict_on
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.memory.lessons.results import Captured
from memory_pipeline.memory.lessons.signing import project_rules
from memory_pipeline.memory.store import Store
from memory_pipeline.records.captures import CommandRan, Run
from memory_pipeline.records.knowledge import ID_LENGTH
from memory_pipeline.records.text import clean
from memory_pipeline.redaction import redact
from memory_pipeline.signatures import Failure, Output
from memory_pipeline.signatures.commands import parse, unwrapped

_LONGEST_COMMAND, _KEPT_COMMAND = 100_000, 1000

Folder = str | os.PathLike[str] | None


def capture(
    stores: Sequence[Store], command: str, exit: int, output: Output | None, cwd: Folder
) -> Captured:
    recording = Recording(stores, command, cwd)
    is_read = recording.needs_output(exit)
    text = signatures.read_output(output) if output is not None and is_read else None
    name = getattr(output, "name", None)
    return recording.finish(exit, text, Path(name) if isinstance(name, str) else None)


class Recording:
    """One run of a command. Begun before the run, it can tell the user's edits from the run's."""

    def __init__(self, stores: Sequence[Store], command: str, cwd: Folder) -> None:
        if not isinstance(command, str) or not command.strip():
            raise InputError("The command is empty. Give the command line that was run.")
        self._stores, self._store = stores, stores[0]
        self._journal = Journal(self._store)
        self._command = redact(clean(command[:_LONGEST_COMMAND]).strip()).text
        self._line = invocation(self._command)
        self._cwd = working_folder(cwd)
        self._before: Tree | None = None

    def is_wanted(self) -> bool:
        settings = self._store.settings
        parts = [simple.words for simple in parse(self._command) if simple.words]
        forms = [form for words in parts for form in (words, unwrapped(words))]
        names = [self._command, *(name for form in forms for name in (" ".join(form), form[0]))]
        return settings.capture and not any(
            fnmatchcase(name, pattern) for pattern in settings.capture_ignore for name in names
        )

    def needs_output(self, exit: int) -> bool:
        return self._line.role != "look" and (exit != 0 or bool(self._line.followers))

    def begin(self) -> None:
        if self.is_wanted():
            watch = self._journal.read()
            checkout, pairing = self._place(self._line, watch)
            if episode := watch.open.get(pairing):
                self._before = checkout.read(self._journal.load_tree(episode.last.tree))

    def finish(self, exit: int, text: str | None, output_file: Path | None = None) -> Captured:
        if not isinstance(exit, int) or isinstance(exit, bool):
            raise InputError(f"An exit status is a whole number, not {exit!r}.")
        if not self.is_wanted():
            return Captured(None, None)
        failure = Failure(text, project_rules(self._store)) if text else Failure("")
        with self._journal.writing() as watch:
            line = self._to_blame(failure, watch) if exit else self._line
            checkout, pairing = self._place(line, watch)
            run = Run(
                id=os.urandom(ID_LENGTH // 2).hex(),
                time=round(time.time(), 3),
                command=self._command[:_KEPT_COMMAND],
                exit=exit,
                verdict=verdict_on(line, exit, failure, text),
                checkout=clean(str(checkout.top)),
                pairing=pairing,
                program=line.program,
                steps=line.steps,
                options=line.options,
                launcher=line.launcher,
                output_file=checkout.name_of(output_file) if output_file else "",
            )
            run = self._with_files(_with_failure(run, failure, watch), checkout, watch)
            self._journal.commit(watch, CommandRan(run))
            settle_trials(self._stores, self._journal, watch)
            if self._journal.is_full():
                settle_lessons(self._stores, self._journal, watch)
                self._journal.shrink()
        return Captured(run.id, signatures.digest(run.keys) if run.verdict == "failed" else None)

    def _to_blame(self, failure: Failure, watch: Watch) -> Invocation:
        """In `pip install x && pytest`, pip's error is a failed try, and no news of pytest."""
        episode = watch.open.get(self._place(self._line, watch)[1])
        tool, steps = failure.tool(), self._line.steps
        for number, step in enumerate(steps[:-1]):
            is_new = episode and step not in episode.last.steps
            if is_new and tool and tool == signatures.tool_of(step.text.rpartition("&& ")[2]):
                return invocation(self._command, number - len(steps))
        return self._line

    def _place(self, line: Invocation, watch: Watch) -> tuple[Checkout, str]:
        """The checkout that a command ran in, and the name under which its runs are paired."""
        watched = {episode.last.checkout for episode in watch.open.values() if episode.last.tree}
        top, is_git, part = place_of(self._cwd, line.moves, watched)
        ignore, budget = self._store.settings.capture_ignore, self._journal.cap // 16
        pairing = signatures.digest([clean("\n".join([str(part), *line.words]))])
        return Checkout(top, is_git, self._store.home, ignore, budget), pairing

    def _with_files(self, run: Run, checkout: Checkout, watch: Watch) -> Run:
        """Add the edits since the command's last run, and the tree to compare the next with."""
        episode = watch.open.get(run.pairing)
        if run.verdict == "unclear" or not (episode or run.verdict == "failed"):
            return run
        earlier = self._journal.load_tree(episode.last.tree) if episode else None
        if run.verdict == "passed":
            edited = self._before or checkout.read(earlier)
        else:
            now = checkout.read(earlier)
            run, edited = replace(run, tree=self._journal.save_tree(now)), self._before or now
        if not (earlier and edited):
            return run
        if checkout.has_left(earlier, edited):
            return replace(run, is_elsewhere=True)
        return replace(run, edits=tuple(checkout.edits(earlier, edited)))


def _with_failure(run: Run, failure: Failure, watch: Watch) -> Run:
    """Add what is kept of the output: nothing, unless the run failed."""
    signed = replace(run, keys=tuple(cause.key for cause in failure.causes))
    if run.verdict == "failed":
        tool = failure.tool_behind(run.program.partition(" ")[0])
        summary = signatures.summary_of(failure.causes)
        return replace(signed, tool=tool, evidence=failure.evidence(), summary=summary)
    episode = watch.open.get(run.pairing)
    if run.exit == 0 and episode and signed.shows(episode.failure.keys):
        return replace(signed, verdict="repeated")
    return run
