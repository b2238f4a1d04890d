"""Record one run of a command in the `capture` stream, with the edits made since its last run."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import CommandRan, CommandRun
from memory_pipeline.domain.errors import InputError
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.capture.checkout_snapshots import CheckoutReader, CheckoutSnapshot
from memory_pipeline.memory.capture.command_line import is_ignored
from memory_pipeline.memory.capture.command_runs import CapturedCommand
from memory_pipeline.memory.capture.failure_fix_pairing import FailureEpisode, PairingState
from memory_pipeline.memory.capture.lesson_extraction import process_after_capture
from memory_pipeline.memory.capture.recurrence_and_staleness import record_sightings
from memory_pipeline.memory.capture.working_folders import (
    RunLocation,
    folder_after_cd,
    working_folder,
)
from memory_pipeline.memory.lessons.index_access import project_rules
from memory_pipeline.memory.lessons.results import Captured
from memory_pipeline.memory.purge.tombstones import load_blocklist
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import masking
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.signatures.failure import Output, digest, read_output
from memory_pipeline.signatures.tool_rules import RULES
from memory_pipeline.system.text import clean

Folder = str | os.PathLike[str] | None


def capture(
    stores: Sequence[Store], command: str, exit: int, output: Output | None, cwd: Folder
) -> Captured:
    """Record a command that has already run, from its exit status and its output."""
    recorder = RunRecorder(stores, command, cwd)
    is_read = recorder.needs_output(exit)
    with recorder.masking():
        text = read_output(output) if output is not None and is_read else None
    name = getattr(output, "name", None)
    return recorder.finish(exit, text, Path(name) if isinstance(name, str) else None)


class RunRecorder:
    """Records one run of a command. Call `begin` first, to tell the user's edits from the run's."""

    def __init__(self, stores: Sequence[Store], command: str, cwd: Folder, actor: str = "") -> None:
        self._stores, self._store = stores, stores[0]
        self._log = CaptureLog(self._store)
        self._folders = [folder := working_folder(cwd)]
        self._first_secrets = known_secrets(self._folders, str(command))
        with self.masking():
            self._command = CapturedCommand(command, folder, actor)
        self._folders.append(folder_after_cd(folder, self._command.line.moves))
        text, settings = self._command.text, self._store.settings
        self._is_wanted = settings.capture and not is_ignored(text, settings.capture_ignore)
        self._before: CheckoutSnapshot | None = None

    def masking(self) -> AbstractContextManager[None]:
        """Return a context that redacts the command's secrets, old and new, and purged texts."""
        secrets = known_secrets(self._folders)
        return masking(self._first_secrets, secrets, load_blocklist(self._store))

    def needs_output(self, exit: int) -> bool:
        return self._command.line.needs_output(exit)

    def begin(self) -> None:
        """Snapshot the checkout before the run, if the command has an open failure."""
        if self._is_wanted:
            state = self._log.read()
            passed, place = self._command.build_run(0, None, RULES, state)
            if episode := _episode_of(passed, state):
                earlier = self._log.load_snapshot(episode.last.tree)
                with self.masking():
                    self._before = self._checkout(place).read(earlier)

    def finish(self, exit: int, text: str | None, output_file: Path | None = None) -> Captured:
        """Record the run, unless ignored or capture is off. Return its id and error signature."""
        if not isinstance(exit, int) or isinstance(exit, bool):
            raise InputError(f"An exit status is a whole number, not {exit!r}.")
        if not self._is_wanted:
            return Captured(None, None)
        rules = project_rules(self._store) if text else RULES
        with self.masking(), self._log.writing() as state:
            run, place = self._command.build_run(exit, text, rules, state)
            checkout = self._checkout(place)
            if output_file:
                name = clean(os.path.relpath(output_file.resolve(), checkout.top))
                run = replace(run, output_file=name)
            self._log.commit(state, CommandRan(self._with_files(run, checkout, state)))
            record_sightings(self._stores, run, state)
            process_after_capture(self._stores, self._log, state)
        return Captured(run.id, digest(run.keys) if run.verdict == "failed" else None)

    def _checkout(self, place: RunLocation) -> CheckoutReader:
        ignore, budget = self._store.settings.capture_ignore, self._log.cap // 16
        return CheckoutReader(place.top, place.is_git, self._store.home, ignore, budget)

    def _with_files(
        self, run: CommandRun, checkout: CheckoutReader, state: PairingState
    ) -> CommandRun:
        """Add to a run the edits since the command last ran, and a snapshot for the next run."""
        episode = _episode_of(run, state)
        if run.verdict == "unclear" or not (episode or run.verdict == "failed"):
            return run
        earlier = self._log.load_snapshot(episode.last.tree) if episode else None
        if run.verdict == "passed":
            edited = self._before or checkout.read(earlier)
        else:
            now = checkout.read(earlier)
            run, edited = replace(run, tree=self._log.save_snapshot(now)), self._before or now
        if not (earlier and edited):
            return run
        if checkout.has_left(earlier, edited):
            return replace(run, is_elsewhere=True)
        return replace(run, edits=tuple(checkout.edits(earlier, edited)))


def _episode_of(run: CommandRun, state: PairingState) -> FailureEpisode | None:
    """Return the open failure whose checkout snapshot a run should be compared with."""
    pairings = (*(link.pairing for link in run.corrects), run.pairing, *run.covers)
    return next(filter(None, map(state.open.get, pairings)), None)
