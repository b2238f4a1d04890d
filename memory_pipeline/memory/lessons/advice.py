"""Choose the advice for a command: after it has failed, or before it runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from memory_pipeline.config.locations import GLOBAL
from memory_pipeline.memory.lessons.reader import Known, LessonReader

if TYPE_CHECKING:
    from memory_pipeline.memory.corrections.parts import Part
    from memory_pipeline.signatures import Failure

CONVERSATIONS_TO_RECUR = 2
_MAX_ERRORS, _MAX_WRONG_PARTS = 3, 8


class Attempt(NamedTuple):
    """A command line and where it runs."""

    command: str
    cwd: str
    checkout: str

    def parts(self) -> list[Part]:
        from memory_pipeline.memory.corrections.parts import parts_of

        return parts_of(self.command, self.cwd, self.checkout)


class Answer(NamedTuple):
    """A lesson for a command. If it is a correction of a part of the line, `part` is that."""

    known: Known
    part: Part | None = None

    def corrected(self, attempt: Attempt) -> str | None:
        from memory_pipeline.memory.corrections.shapes import corrected_line, has_shape

        correction = self.known.signed.grading.correction
        if not (self.part and correction):
            return None
        line = corrected_line(self.part, correction, attempt.checkout)
        for _ in range(_MAX_WRONG_PARTS):
            parts = attempt._replace(command=line or "").parts()
            wrong = next((part for part in parts if has_shape(part, correction)), None)
            if not wrong:
                return line
            line = corrected_line(wrong, correction, attempt.checkout)
        return None


def answers_to(
    reader: LessonReader, attempt: Attempt, place: int, failure: Failure
) -> list[Answer]:
    """Return the advice that is about a failure, stale or not. `place` is the part to blame."""
    exact = {known.id: known for known in reader.for_error(failure) if known.signed.is_advice}
    candidates = {known.id: known for known in reader.for_command(attempt.command)} | exact
    if not candidates:
        return []
    from memory_pipeline.memory.corrections.shapes import is_like, is_refusal_of, is_right

    part = next((part for part in attempt.parts() if part.number == place), None)
    keys, answers = {cause.key for cause in failure.causes}, []
    for known in candidates.values():
        correction = known.signed.grading.correction
        if correction and part and is_like(part, correction):
            if keys & known.signed.keys() or is_refusal_of(failure.text, part, correction):
                answers.append(Answer(known, part))
        elif known.id in exact and (not correction or correction.is_explained):
            answers += [] if correction and part and is_right(part, correction) else [Answer(known)]
    return answers


def worth_showing(answers: Iterable[Answer], attempt: Attempt) -> list[list[Answer]]:
    """Return the rival answers to each of a few errors, best first, less those that cannot help."""
    rivals: dict[frozenset[str], list[Answer]] = {}
    ranked = sorted(answers, key=_merit, reverse=True)
    for answer in (answer for answer in ranked if _can_help(answer.known, attempt)):
        keys, fix = answer.known.signed.keys(), answer.known.fix
        same = (
            other for other, [best, *_] in rivals.items() if other & keys or best.known.fix == fix
        )
        rivals.setdefault(next(same, keys), []).append(answer)
    return list(rivals.values())[:_MAX_ERRORS]


def wrong_forms(reader: LessonReader, attempt: Attempt) -> Iterator[Answer]:
    """Yield each correction whose wrong form is a part of a line."""
    for known in reader.for_command(attempt.command):
        from memory_pipeline.memory.corrections.shapes import has_shape

        correction = known.signed.grading.correction
        if correction and applies_in(known, reader.project, attempt.checkout):
            parts = (part for part in attempt.parts() if has_shape(part, correction))
            yield from (Answer(known, part) for part in parts if not part.is_guarded)


def reasons_to_hold(reader: LessonReader, attempt: Attempt) -> list[Answer]:
    """Return the corrections whose shape failed in two conversations, and never passed since."""
    answers = (answer for answer in wrong_forms(reader, attempt) if _holds(answer, attempt))
    return sorted(answers, key=_merit, reverse=True)


def applies_in(known: Known, project: str, checkout: str | None) -> bool:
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


def _holds(answer: Answer, attempt: Attempt) -> bool:
    from memory_pipeline.memory.capture.roles import role_of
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


def _can_help(known: Known, attempt: Attempt) -> bool:
    grading = known.signed.grading
    is_guess = grading.correction and not grading.correction.is_explained
    is_this_command = grading.kind == "remedy" and any(
        command == part.text for command in grading.commands for part in attempt.parts()
    )
    is_refuted = is_guess and known.signed.standing.is_stale
    return not (is_refuted or is_this_command or known.lacks_a_file(attempt.checkout))


def _merit(answer: Answer) -> tuple[object, ...]:
    return answer.known.signed.merit(), bool(answer.part), not answer.known.is_foreign
