"""Record one run of a command."""

import os
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from memory_pipeline.errors import InputError
from memory_pipeline.git import enclosing_repository
from memory_pipeline.memory.capture.episodes import Watch
from memory_pipeline.memory.capture.invocations import Invocation, hides_output, invocation
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.settling import settle_lessons, settle_trials
from memory_pipeline.memory.capture.trees import Checkout, Tree
from memory_pipeline.memory.lessons.results import Captured
from memory_pipeline.memory.lessons.signing import project_rules
from memory_pipeline.memory.store import Store
from memory_pipeline.records.captures import CommandRan, Hunk, Run, Step, Verdict
from memory_pipeline.records.knowledge import ID_LENGTH
from memory_pipeline.records.text import clean, stored_path
from memory_pipeline.redaction import redact
from memory_pipeline.signatures import (
    Failure,
    Output,
    digest,
    read_output,
    signature_of,
    summary_of,
    tool_of,
)
from memory_pipeline.signatures.commands import parse

_LONGEST_COMMAND, _KEPT_COMMAND = 100_000, 1000
# Ended by a hang-up, Ctrl-C, a closed pipe or a request to stop, as a shell or Python reports it.
_INTERRUPTED = (129, 130, 141, 143, -1, -2, -13, -15)
_PROJECT_FILES = ("package.json", "pyproject.toml", "Cargo.toml", "go.mod", "pom.xml", "Gemfile")


def capture(
    stores: Sequence[Store],
    command: str,
    exit: int,
    output: Output | None,
    cwd: str | os.PathLike[str] | None,
) -> Captured:
    recording = Recording(stores, command, cwd)
    text = read_output(output) if output is not None and recording.needs_output(exit) else None
    name = getattr(output, "name", None)
    return recording.finish(exit, text, Path(name) if isinstance(name, str) else None)


class Recording:
    """One run of a command. Begun before the run, it can tell the user's edits from the run's."""

    def __init__(
        self, stores: Sequence[Store], command: str, cwd: str | os.PathLike[str] | None
    ) -> None:
        if not isinstance(command, str) or not command.strip():
            raise InputError("The command is empty. Give the command line that was run.")
        self._stores, self._store = stores, stores[0]
        self._journal = Journal(self._store)
        self._command = redact(clean(command[:_LONGEST_COMMAND]).strip()).text
        self._cwd = _folder(cwd)
        self._before: Tree | None = None

    def is_wanted(self) -> bool:
        settings = self._store.settings
        lines = [self._command, *(" ".join(simple.words) for simple in parse(self._command))]
        names = [name for line in lines for name in (line, line.partition(" ")[0])]
        return settings.capture and not any(
            fnmatchcase(name, pattern) for pattern in settings.capture_ignore for name in names
        )

    def needs_output(self, exit: int) -> bool:
        line = invocation(self._command)
        return line.role != "look" and (exit != 0 or bool(line.followers))

    def begin(self) -> None:
        if self.is_wanted():
            watch = self._journal.read()
            checkout, pairing = self._place(invocation(self._command), watch)
            if episode := watch.open.get(pairing):
                self._before = checkout.read(self._journal.load_tree(episode.last.tree))

    def finish(self, exit: int, text: str | None, output_file: Path | None = None) -> Captured:
        if not isinstance(exit, int) or isinstance(exit, bool):
            raise InputError(f"An exit status is a whole number, not {exit!r}.")
        if not self.is_wanted():
            return Captured(None, None)
        line = invocation(self._command)
        failure = Failure(text, project_rules(self._store)) if text else Failure("")
        if exit and (tool := failure.tool()):
            line = invocation(self._command, lambda program: tool_of(program) == tool)
        verdict = _verdict(line, exit, failure, text)
        keys = tuple(cause.key for cause in failure.causes)
        if verdict != "failed":
            failure = Failure("")
        with self._journal.writing() as watch:
            checkout, pairing = self._place(line, watch)
            if verdict == "unclear" and exit == 0 and _shows_again(watch, pairing, keys):
                verdict = "repeated"
            tree, edits = self._look_at_files(checkout, watch, pairing, verdict)
            run = Run(
                id=os.urandom(ID_LENGTH // 2).hex(),
                time=round(time.time(), 3),
                command=self._command[:_KEPT_COMMAND],
                exit=exit,
                verdict=verdict,
                checkout=clean(str(checkout.top)),
                pairing=pairing,
                program=line.program[:_KEPT_COMMAND],
                steps=tuple(
                    Step(step.text[:_KEPT_COMMAND], step.role) for step in line.steps[-20:]
                ),
                options=tuple(option[:_KEPT_COMMAND] for option in line.options[:20]),
                launcher=line.launcher[:_KEPT_COMMAND],
                tool=failure.tool_behind(line.program.partition(" ")[0])
                if failure.causes
                else None,
                evidence=failure.evidence(),
                keys=keys if verdict in ("failed", "repeated") else (),
                summary=summary_of(failure.causes),
                tree=tree,
                edits=tuple(edits),
                output_file=clean(os.path.relpath(output_file.resolve(), checkout.top))
                if output_file
                else "",
            )
            self._journal.commit(watch, CommandRan(run))
            settle_trials(self._stores, self._journal, watch)
            if self._journal.is_full():
                settle_lessons(self._stores, self._journal, watch)
                self._journal.shrink()
        return Captured(run.id, signature_of(failure.causes) if failure.causes else None)

    def _place(self, line: Invocation, watch: Watch) -> tuple[Checkout, str]:
        """The checkout that a command ran in, and the name under which its runs are paired."""
        folder = self._cwd
        for step in line.folders:
            target = folder / os.path.expanduser(stored_path(step))
            folder = target.resolve() if os.path.isdir(target) else folder
        repository = enclosing_repository(folder)
        top = repository.top if repository else _loose_top(folder, self._cwd, watch)
        # Two packages of one repository have different tests, though both say `npm test`.
        inner = (one for one in (folder, *folder.parents) if one != top and one.is_relative_to(top))
        package = next((one for one in inner if _is_project(one)), top)
        store = self._store
        checkout = Checkout(
            top,
            bool(repository),
            store.home,
            store.settings.capture_ignore,
            self._journal.cap // 16,
        )
        return checkout, digest([clean("\n".join([str(package), *line.words]))])

    def _look_at_files(
        self, checkout: Checkout, watch: Watch, pairing: str, verdict: Verdict
    ) -> tuple[str, list[Hunk]]:
        """The tree to compare the next run with, and the edits since the last one."""
        episode = watch.open.get(pairing)
        if verdict == "unclear" or not (episode or verdict == "failed"):
            return "", []
        earlier = self._journal.load_tree(episode.last.tree) if episode else None
        now = self._before if self._before and verdict == "passed" else checkout.read(earlier)
        edited = self._before or now
        edits = checkout.edits(earlier, edited) if earlier and edited else []
        return self._journal.save_tree(now) if verdict != "passed" else "", edits


def _verdict(line: Invocation, exit: int, failure: Failure, text: str | None) -> Verdict:
    if line.role == "look" or exit in _INTERRUPTED:
        return "unclear"
    if not line.followers:
        return "passed" if exit == 0 else "failed" if failure.causes else "unclear"
    # The status is that of a pipe's last command, so only the output can tell.
    if failure.is_alarming():
        return "failed" if exit else "unclear"
    return "unclear" if exit or (text is not None and hides_output(line, text)) else "passed"


def _shows_again(watch: Watch, pairing: str, keys: Sequence[str]) -> bool:
    episode = watch.open.get(pairing)
    return episode is not None and set(episode.failure.keys) <= set(keys)


def _folder(cwd: str | os.PathLike[str] | None) -> Path:
    try:
        folder = Path(cwd or ".").expanduser().resolve()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot tell where the command ran: {error}.") from error
    if not folder.is_dir():
        raise InputError(f"The command cannot have run in {folder}: there is no such folder.")
    return folder


def _loose_top(folder: Path, cwd: Path, watch: Watch) -> Path:
    """Outside git: the folder of an open failure, else the nearest project, else where we stand."""
    watched = {episode.last.checkout for episode in watch.open.values() if episode.last.tree}
    around = [one for one in (folder, *folder.parents) if one != Path.home()]
    start = cwd if folder.is_relative_to(cwd) and cwd in around and len(cwd.parts) > 2 else folder
    known = (one for one in around if clean(str(one)) in watched or _is_project(one))
    return next(known, start)


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _PROJECT_FILES)
