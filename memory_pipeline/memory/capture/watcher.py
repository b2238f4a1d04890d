"""Watch one run from start to end: record it, learn from it, and recall a fix for it."""

from collections.abc import Sequence
from typing import NamedTuple

from memory_pipeline.memory.capture.invocations import invocation
from memory_pipeline.memory.capture.offers import note_shown
from memory_pipeline.memory.capture.places import checkout_of, working_folder
from memory_pipeline.memory.capture.recording import Folder, Recording
from memory_pipeline.memory.capture.settling import resolve
from memory_pipeline.memory.facade import sync_lessons
from memory_pipeline.memory.lessons.advice import Attempt, answers_to, worth_showing
from memory_pipeline.memory.lessons.lookup import found_as
from memory_pipeline.memory.lessons.reader import LessonReader
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.lessons.signing import mend_indexes, mend_neighbours
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures import Failure
from memory_pipeline.signatures.output_cleanup import clean_output
from memory_pipeline.system.text import clean


class Seen(NamedTuple):
    id: str | None
    signature: str | None
    matches: list[Match]
    lessons: list[Match]
    degraded: list[str]


class Watcher:
    def __init__(
        self, stores: Sequence[Store], command: str, cwd: Folder = None, actor: str = ""
    ) -> None:
        self._stores, self._command, self._cwd = stores, command, working_folder(cwd)
        self._recording = Recording(stores, command, cwd, actor)
        self._recording.begin()

    def finish(self, exit: int, output: str) -> Seen:
        with self._recording.masking():
            text = clean_output(output) if self._recording.needs_output(exit) else ""
        captured = self._recording.finish(exit, text)
        lessons = resolve(self._stores).lessons if captured.id else []
        # With capture off nothing is written, but what is known is still of use.
        has_failed = captured.signature or (exit and not captured.id)
        degraded = sync_lessons(self._stores, only_news=not has_failed)
        matches = self._advise(exit, text, is_captured=bool(captured.id)) if has_failed else []
        return Seen(captured.id, captured.signature, matches, lessons, degraded)

    def _advise(self, exit: int, text: str, *, is_captured: bool) -> list[Match]:
        mend_indexes(self._stores)
        mend_neighbours(self._stores[0])
        line = invocation(self._command, exit, failure := Failure(text))
        attempt = Attempt(self._command, clean(str(self._cwd)), checkout_of(self._cwd, line.moves))
        answers = answers_to(LessonReader.of(self._stores[0]), attempt, line.place, failure)
        groups = [
            [found_as(answer.known) for answer in rivals]
            for rivals in worth_showing(answers, attempt)
        ]
        if groups and is_captured:
            # The user may apply a rival that was not shown, and then the outcome is the rival's.
            note_shown(self._stores[0], [found for rivals in groups for found in rivals])
        return [best.match for best, *_ in groups]
