"""Choose the advice for a command: a fix after it fails, or a reason to block it before it runs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.memory.capture.command_roles import role_of
from memory_pipeline.memory.lessons.correction_matching import (
    CommandPart,
    corrected_line,
    is_refusal_of,
    is_right_form,
    is_wrong_form,
    parts_of,
    resembles_wrong_form,
)
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader, ProjectLesson
from memory_pipeline.redaction import MARK
from memory_pipeline.signatures.failure import Failure

CONVERSATIONS_TO_RECUR = 2
_MAX_ERRORS, _MAX_WRONG_PARTS = 3, 8


class LocatedCommand(NamedTuple):
    """A command line, with its working folder and its checkout."""

    command: str
    cwd: str
    checkout: str

    def parts(self) -> list[CommandPart]:
        return parts_of(self.command, self.cwd, self.checkout)


class Advice(NamedTuple):
    """A lesson that applies to a command. For a correction, `part` is the part to correct."""

    known: ProjectLesson
    part: CommandPart | None = None

    def corrected(self, located: LocatedCommand) -> str | None:
        """Return the command line with every wrong form corrected, or `None` if that is unsafe."""
        correction = self.known.signed.grading.correction
        if not (self.part and correction):
            return None
        line = corrected_line(self.part, correction, located.checkout)
        for _ in range(_MAX_WRONG_PARTS):
            parts = located._replace(command=line or "").parts()
            wrong = next((part for part in parts if is_wrong_form(part, correction)), None)
            if not wrong:
                return line
            line = corrected_line(wrong, correction, located.checkout)
        return None


def advice_for_failure(
    reader: LessonReader, located: LocatedCommand, place: int, failure: Failure
) -> list[Advice]:
    """Return the advice, stale or not, for a line whose command at index `place` has failed."""
    exact = {known.id: known for known in reader.for_error(failure) if known.signed.is_advice}
    candidates = {known.id: known for known in reader.for_command(located.command)} | exact
    if not candidates:
        return []

    part = next((part for part in located.parts() if part.number == place), None)
    keys, applicable = {cause.key for cause in failure.causes}, []
    for known in candidates.values():
        correction = known.signed.grading.correction
        if correction and part and resembles_wrong_form(part, correction):
            if keys & known.signed.keys() or is_refusal_of(failure.text, part, correction):
                applicable.append(Advice(known, part))
        elif known.id in exact and (not correction or correction.is_explained):
            is_applied = correction and part and is_right_form(part, correction)
            applicable += [] if is_applied else [Advice(known)]
    return applicable


def rank_advice(applicable: Iterable[Advice], located: LocatedCommand) -> list[list[Advice]]:
    """Group usable advice by error, best first within each group, for at most three errors."""
    rivals: dict[frozenset[str], list[Advice]] = {}
    ranked = sorted(applicable, key=_rank, reverse=True)
    for advice in (advice for advice in ranked if _can_help(advice.known, located)):
        keys, fix = advice.known.signed.keys(), advice.known.fix
        same = (key for key, [best, *_] in rivals.items() if key & keys or best.known.fix == fix)
        rivals.setdefault(next(same, keys), []).append(advice)
    return list(rivals.values())[:_MAX_ERRORS]


def wrong_forms(reader: LessonReader, located: LocatedCommand) -> Iterator[Advice]:
    """Yield each applicable correction whose failing command occurs, unguarded, in a line."""
    for known in reader.for_command(located.command):
        correction = known.signed.grading.correction
        if correction and applies_in(known, reader.project, located.checkout):
            parts = (part for part in located.parts() if is_wrong_form(part, correction))
            yield from (Advice(known, part) for part in parts if not part.is_guarded)


def reasons_to_hold(reader: LessonReader, located: LocatedCommand) -> list[Advice]:
    """Return the corrections, best first, that justify blocking a command before it runs."""
    reasons = (found for found in wrong_forms(reader, located) if _justifies_hold(found, located))
    return sorted(reasons, key=_rank, reverse=True)


def applies_in(known: ProjectLesson, project: str, checkout: str | None) -> bool:
    """Return whether a lesson may be offered unprompted in a project and checkout.

    A lesson observed outside git applies only to its own folder. One from another project must be
    taught, promoted or machine-wide, since this project may never meet its error.
    """
    lesson = known.signed.lesson
    is_general = not lesson.is_observed or known.signed.grading.is_machine_wide
    is_elsewhere = known.project == GLOBAL and (project != GLOBAL or checkout != lesson.checkout)
    is_local = not (is_elsewhere or known.is_foreign)
    is_wanted = is_general or is_local or known.signed.standing.is_promoted
    return bool(is_wanted) and not known.lacks_a_file(checkout)


def _justifies_hold(advice: Advice, located: LocatedCommand) -> bool:
    signed, part = advice.known.signed, advice.part
    if not (part and (correction := signed.grading.correction)):
        return False
    has_secret = any(MARK in text for text in (signed.grading.fix, *signed.grading.commands))
    # An earlier command of the line may install or create what the wrong form lacked.
    earlier = (other.simple for other in located.parts()[: part.number])
    is_prepared = not correction.removed and any(role_of(simple) == "change" for simple in earlier)
    # Hold only a line that would fail as a whole: any other may still do useful work.
    would_pass = part.is_status_hidden or (part.is_piped and not correction.fails_through_pipes)
    # The wrong form must have failed in several conversations, and not have passed since.
    has_recurred = signed.standing.streak >= CONVERSATIONS_TO_RECUR
    is_sure = signed.is_advisable and not (has_secret or is_prepared or would_pass)
    return has_recurred and is_sure and advice.corrected(located) is not None


def _can_help(known: ProjectLesson, located: LocatedCommand) -> bool:
    grading = known.signed.grading
    is_guess = grading.correction and not grading.correction.is_explained
    is_this_command = grading.kind == "remedy" and any(
        command == part.text for command in grading.commands for part in located.parts()
    )
    is_refuted = is_guess and known.signed.standing.is_stale
    return not (is_refuted or is_this_command or known.lacks_a_file(located.checkout))


def _rank(advice: Advice) -> tuple[object, ...]:
    return advice.known.signed.merit(), bool(advice.part), not advice.known.is_foreign
