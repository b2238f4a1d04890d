"""Record when a lesson's error recurs, and when its wrong form passes, which makes it stale.

Both are stored as sightings, from which `domain/lesson_confidence.py` derives the counts.
"""

from collections.abc import Sequence

from memory_pipeline.domain.capture_events import KEPT_LENGTH, CommandRun
from memory_pipeline.domain.lessons import Sighting
from memory_pipeline.memory.capture.command_runs import passed_parts
from memory_pipeline.memory.capture.failure_fix_pairing import PairingState
from memory_pipeline.memory.lessons.command_advice import (
    Advice,
    LocatedCommand,
    advice_for_failure,
    wrong_forms,
)
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader
from memory_pipeline.memory.lessons.index_access import update_indexes, writing_lessons_of
from memory_pipeline.memory.lessons.writer import record_sighting
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.failure import Failure, digest


def record_sightings(stores: Sequence[Store], run: CommandRun, state: PairingState) -> list[Advice]:
    """Record that a run met older lessons' errors or passed in their wrong forms; return them."""
    shown = _lessons_shown_by(stores, run)
    answers = [advice for advice in shown if advice.known.signed.lesson.time < run.time]
    conversation, passed = state.conversation_of(run), run.verdict == "passed"
    for known, part in answers:
        elsewhere = digest([stores[0].project]) if passed and known.is_foreign else ""
        sighting = Sighting(known.id, run.id, conversation, run.time, passed, elsewhere)
        is_about_its_shape = part or not known.signed.grading.correction
        if is_about_its_shape and known.signed.standing.is_news(sighting):
            with writing_lessons_of(stores, known.project) as (store, index):
                record_sighting(store, index, sighting)
    return answers


def located_command(run: CommandRun) -> LocatedCommand:
    """Return a run's command and folder. The command is empty if it was stored truncated."""
    command = run.command if len(run.command) < KEPT_LENGTH else ""
    return LocatedCommand(command, run.cwd, run.checkout)


def _lessons_shown_by(stores: Sequence[Store], run: CommandRun) -> list[Advice]:
    reader, command = LessonReader.of(stores[0]), located_command(run)
    if run.verdict == "failed":
        update_indexes(stores)
        return advice_for_failure(reader, command, run.place, Failure(run.evidence))
    wrong = wrong_forms(reader, command) if run.verdict == "passed" else ()
    # Only the main command's output is read, so any other may have failed behind its pipe.
    passed = [part for part in passed_parts(run) if part.number == run.place or not part.is_piped]
    return [answer for answer in wrong if answer.part in passed]
