"""Choose the advice for a command: after it has failed, or before it runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from memory_pipeline.config.locations import GLOBAL
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader, ProjectLesson

if TYPE_CHECKING:
    from memory_pipeline.memory.lessons.correction_matching import CommandPart
    from memory_pipeline.signatures import Failure

CONVERSATIONS_TO_RECUR = 2
_MAX_ERRORS, _MAX_WRONG_PARTS = 3, 8


class LocatedCommand(NamedTuple):
    """A command line and where it runs."""

    command: str
    cwd: str
    checkout: str

    def parts(self) -> list[CommandPart]:
        from memory_pipeline.memory.lessons.correction_matching import parts_of

        return parts_of(self.command, self.cwd, self.checkout)


class Advice(NamedTuple):
    """A lesson for a command. If it is a correction of a part of the line, `part` is that."""

    known: ProjectLesson
    part: CommandPart | None = None

    def corrected(self, attempt: LocatedCommand) -> str | None:
        from memory_pipeline.memory.lessons.correction_matching import corrected_line, is_wrong_form

        correction = self.known.signed.grading.correction
        if not (self.part and correction):
            return None
        line = corrected_line(self.part, correction, attempt.checkout)
        for _ in range(_MAX_WRONG_PARTS):
            parts = attempt._replace(command=line or "").parts()
            wrong = next((part for part in parts if is_wrong_form(part, correction)), None)
            if not wrong:
                return line
            line = corrected_line(wrong, correction, attempt.checkout)
        return None


def advice_for_failure(
    reader: LessonReader, attempt: LocatedCommand, place: int, failure: Failure
) -> list[Advice]:
    """Return the advice that is about a failure, stale or not. `place` is the part to blame."""
    exact = {known.id: known for known in reader.for_error(failure) if known.signed.is_advice}
    candidates = {known.id: known for known in reader.for_command(attempt.command)} | exact
    if not candidates:
        return []
    from memory_pipeline.memory.lessons.correction_matching import (
        is_refusal_of,
        is_right_form,
        resembles_wrong_form,
    )

    part = next((part for part in attempt.parts() if part.number == place), None)
    keys, answers = {cause.key for cause in failure.causes}, []
    for known in candidates.values():
        correction = known.signed.grading.correction
        if correction and part and resembles_wrong_form(part, correction):
            if keys & known.signed.keys() or is_refusal_of(failure.text, part, correction):
                answers.append(Advice(known, part))
        elif known.id in exact and (not correction or correction.is_explained):
            answers += (
                [] if correction and part and is_right_form(part, correction) else [Advice(known)]
            )
    return answers


def rank_advice(answers: Iterable[Advice], attempt: LocatedCommand) -> list[list[Advice]]:
    """Return the rival answers to each of a few errors, best first, less those that cannot help."""
    rivals: dict[frozenset[str], list[Advice]] = {}
    ranked = sorted(answers, key=_merit, reverse=True)
    for answer in (answer for answer in ranked if _can_help(answer.known, attempt)):
        keys, fix = answer.known.signed.keys(), answer.known.fix
        same = (
            other for other, [best, *_] in rivals.items() if other & keys or best.known.fix == fix
        )
        rivals.setdefault(next(same, keys), []).append(answer)
    return list(rivals.values())[:_MAX_ERRORS]


def wrong_forms(reader: LessonReader, attempt: LocatedCommand) -> Iterator[Advice]:
    """Yield each correction whose wrong form is a part of a line."""
    for known in reader.for_command(attempt.command):
        from memory_pipeline.memory.lessons.correction_matching import is_wrong_form

        correction = known.signed.grading.correction
        if correction and applies_in(known, reader.project, attempt.checkout):
            parts = (part for part in attempt.parts() if is_wrong_form(part, correction))
            yield from (Advice(known, part) for part in parts if not part.is_guarded)


def reasons_to_hold(reader: LessonReader, attempt: LocatedCommand) -> list[Advice]:
    """Return the corrections whose shape failed in two conversations, and never passed since."""
    answers = (answer for answer in wrong_forms(reader, attempt) if _holds(answer, attempt))
    return sorted(answers, key=_merit, reverse=True)


def applies_in(known: ProjectLesson, project: str, checkout: str | None) -> bool:
    """Whether a lesson may be given unasked. What was seen outside git is about its own folder.

    Most lessons of another project are about errors that this one may never have.
    """
    lesson = known.signed.lesson
    is_general = not lesson.is_observed or known.signed.grading.is_machine_wide
    is_elsewhere = known.project == GLOBAL and (project != GLOBAL or checkout != lesson.checkout)
    is_wanted = (
        is_general or known.signed.standing.is_promoted or not (is_elsewhere or known.is_foreign)
    )
    return bool(is_wanted) and not known.lacks_a_file(checkout)


def _holds(answer: Advice, attempt: LocatedCommand) -> bool:
    from memory_pipeline.memory.capture.command_roles import role_of
    from memory_pipeline.redaction.rules import MARK

    signed, part = answer.known.signed, answer.part
    if not (part and (correction := signed.grading.correction)):
        return False
    has_secret = any(MARK in text for text in (signed.grading.fix, *signed.grading.commands))
    # An earlier command of the line may install or make what the wrong form lacked.
    earlier = (other.simple for other in attempt.parts()[: part.number])
    is_prepared = not correction.removed and any(role_of(simple) == "change" for simple in earlier)
    # Only a line that would itself fail is held: the rest of another may be of use as it is.
    would_pass = part.is_status_hidden or (part.is_piped and not correction.fails_through_pipes)
    has_recurred = signed.standing.streak >= CONVERSATIONS_TO_RECUR
    is_sure = signed.is_advisable and not (has_secret or is_prepared or would_pass)
    return has_recurred and is_sure and answer.corrected(attempt) is not None


def _can_help(known: ProjectLesson, attempt: LocatedCommand) -> bool:
    grading = known.signed.grading
    is_guess = grading.correction and not grading.correction.is_explained
    is_this_command = grading.kind == "remedy" and any(
        command == part.text for command in grading.commands for part in attempt.parts()
    )
    is_refuted = is_guess and known.signed.standing.is_stale
    return not (is_refuted or is_this_command or known.lacks_a_file(attempt.checkout))


def _merit(answer: Advice) -> tuple[object, ...]:
    return answer.known.signed.merit(), bool(answer.part), not answer.known.is_foreign
