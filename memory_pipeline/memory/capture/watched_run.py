"""Follow a command from start to end, as `mem run` does: record it, learn, and recall a fix."""

from collections.abc import Sequence
from typing import NamedTuple

from memory_pipeline.memory.capture.command_line import analyze_command_line
from memory_pipeline.memory.capture.fix_outcomes import record_shown_fixes
from memory_pipeline.memory.capture.lesson_extraction import resolve
from memory_pipeline.memory.capture.recorder import Folder, RunRecorder
from memory_pipeline.memory.capture.working_folders import checkout_of, working_folder
from memory_pipeline.memory.facade import sync_lessons
from memory_pipeline.memory.lessons.command_advice import (
    LocatedCommand,
    advice_for_failure,
    rank_advice,
)
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader
from memory_pipeline.memory.lessons.index_access import update_indexes, update_neighbour_indexes
from memory_pipeline.memory.lessons.lookup import as_matched_lesson
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.failure import Failure
from memory_pipeline.signatures.output_cleanup import clean_output
from memory_pipeline.system.text import clean


class WatchedResult(NamedTuple):
    """The result of a watched run: `matches` are fixes for its failure, `lessons` were learned."""

    id: str | None
    signature: str | None
    matches: list[Match]
    lessons: list[Match]
    degraded: list[str]


class WatchedRun:
    """A command that is being watched. Create this before it starts, and call `finish` after."""

    def __init__(
        self, stores: Sequence[Store], command: str, cwd: Folder = None, actor: str = ""
    ) -> None:
        self._stores, self._command, self._cwd = stores, command, working_folder(cwd)
        self._recorder = RunRecorder(stores, command, cwd, actor)
        self._recorder.begin()

    def finish(self, exit: int, output: str) -> WatchedResult:
        with self._recorder.masking():
            text = clean_output(output) if self._recorder.needs_output(exit) else ""
        captured = self._recorder.finish(exit, text)
        lessons = resolve(self._stores).lessons if captured.id else []
        # With capture off nothing is recorded, but known fixes are still shown.
        has_failed = captured.signature or (exit and not captured.id)
        degraded = sync_lessons(self._stores, only_pending=not has_failed)
        matches = self._advise(exit, text, is_captured=bool(captured.id)) if has_failed else []
        return WatchedResult(captured.id, captured.signature, matches, lessons, degraded)

    def _advise(self, exit: int, text: str, *, is_captured: bool) -> list[Match]:
        update_indexes(self._stores)
        update_neighbour_indexes(self._stores[0])
        line = analyze_command_line(self._command, exit, failure := Failure(text))
        checkout = checkout_of(self._cwd, line.moves)
        located = LocatedCommand(self._command, clean(str(self._cwd)), checkout)
        answers = advice_for_failure(LessonReader.of(self._stores[0]), located, line.place, failure)
        ranked = rank_advice(answers, located)
        groups = [[as_matched_lesson(advice.known) for advice in rivals] for rivals in ranked]
        if groups and is_captured:
            # Record the alternatives too: the user may apply one that was not shown.
            record_shown_fixes(self._stores[0], [found for rivals in groups for found in rivals])
        return [best.match for best, *_ in groups]
