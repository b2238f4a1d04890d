"""Grade a lesson: a correction, a remedy, a technique, or work."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import Hunk
from memory_pipeline.domain.lessons import ANY, Correction, Grading, Lesson, LessonAnalysis
from memory_pipeline.domain.signature_rules import Cause
from memory_pipeline.memory.capture.changes import Changes
from memory_pipeline.memory.capture.diffs import CUT, as_diff, hunks_in
from memory_pipeline.memory.capture.invocations import invocation
from memory_pipeline.memory.corrections.comparison import Error
from memory_pipeline.memory.corrections.differences import correction_between
from memory_pipeline.memory.corrections.parts import parts_of
from memory_pipeline.memory.corrections.wording import in_words, right_form
from memory_pipeline.memory.grading import reach, remedies
from memory_pipeline.memory.grading.downgrades import downgrade_remark
from memory_pipeline.memory.grading.harm import harm_in, harm_in_words, harm_of_dropping
from memory_pipeline.memory.grading.techniques import is_configuration, technique_in
from memory_pipeline.signatures import summary_of
from memory_pipeline.signatures.error_categories import UsageErrors, categories_of

_MAX_ERRORS_OF_A_TECHNIQUE = 2


def grade(lesson: Lesson, causes: tuple[Cause, ...]) -> LessonAnalysis:
    """Return the causes that a lesson answers, and its grading."""
    work = Grading("work", lesson.fix, lesson.commands, lesson.files, lesson.diff)
    if not lesson.is_observed:
        if lesson.correction and lesson.fix == in_words(lesson.correction):
            return causes, replace(work, kind="correction", correction=lesson.correction)
        harm = harm_in_words(lesson.fix) if lesson.is_from_agent else ""
        kind = "technique" if lesson.diff and not lesson.commands else "remedy"
        return causes, replace(work, kind="work" if harm else kind, harm=harm)
    error = Error(summary_of(causes), UsageErrors(lesson.evidence))
    edits = hunks_in(lesson.diff, lesson.files)
    if correction := lesson.correction or _correction_in(lesson, error):
        return causes, _as_correction(correction, lesson, error)
    if harm := harm_in(lesson.commands, edits):
        return causes, replace(work, harm=harm)
    if remedy := _as_remedy(lesson, edits, error, causes):
        return _answered_by(remedy, causes), remedy
    # Edits that ended several errors at once do not say which of them ended which.
    is_one_error = len({cause.family for cause in causes}) <= _MAX_ERRORS_OF_A_TECHNIQUE
    return causes, (is_one_error and _as_technique(lesson, edits, error)) or work


def _correction_in(lesson: Lesson, error: Error) -> Correction | None:
    """Find a correction in a lesson that has it only as a command to run."""
    if len(lesson.commands) != 1 or lesson.files:
        return None
    place = invocation(lesson.command).place
    failed = [part for part in parts_of(lesson.command, "/", "/") if part.number == place]
    passed = parts_of(lesson.commands[0], "/", "/")
    is_same = invocation(lesson.commands[0]).words == invocation(lesson.command).words
    return (
        correction_between(failed[0], passed[-1], error) if is_same and failed and passed else None
    )


def _as_correction(correction: Correction, lesson: Lesson, error: Error) -> Grading:
    fix = in_words(correction) + downgrade_remark([right_form(correction)], (), error.evidence)
    is_shell_only = correction.unquoted or correction.mangled
    harm = "" if is_shell_only else harm_in([right_form(correction)])
    if harm := harm or harm_of_dropping(correction.removed, correction.added):
        return Grading("work", fix, lesson.commands, harm=harm)
    return Grading(
        "correction",
        fix,
        lesson.commands,
        correction=correction,
        portable_fix=fix if reach.correction_travels(correction) else "",
        is_machine_wide=reach.is_machine_wide(correction),
    )


def _as_remedy(
    lesson: Lesson, edits: Sequence[Hunk], error: Error, causes: Sequence[Cause]
) -> Grading | None:
    candidates = remedies.candidates(lesson.commands, lesson.command)
    commands = remedies.explained(candidates, error)
    if edits and not all("unformatted" in categories_of(cause.summary) for cause in causes):
        # People format in passing, after the edit that mattered.
        commands = [command for command in commands if not re.search(remedies.FIXER, command)]
    if not (commands or edits):
        commands = remedies.plausible(candidates, error)
    if not commands or (edits and error.is_own_code()):
        return None
    # An installation that names no package has them from a file, whose edit is then part of it.
    is_from_file = any(re.search(r" -r |(?:install|sync|\bi|\bci)$", text) for text in commands)
    needed = [hunk for hunk in edits if is_from_file and is_configuration(hunk)]
    if needed and not (needed := technique_in(needed, error.summary, error.evidence)):
        return None
    opened = tuple(dict.fromkeys(remedies.left_open(text, lesson.command) for text in commands))
    fix = Changes(opened, tuple(needed)).in_words()
    fix += f", where {ANY} is the failed command's arguments" * any(ANY in text for text in opened)
    fix += downgrade_remark(opened, needed, error.evidence)
    portable = fix if reach.commands_travel(opened) and not needed else ""
    return Grading("remedy", fix, opened, _files(needed), as_diff(needed), portable_fix=portable)


def _answered_by(remedy: Grading, causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
    """A formatter answers complaints about format, whatever else was in the output."""
    if not all(re.search(remedies.FIXER, command) for command in remedy.commands):
        return causes
    unformatted = (cause for cause in causes if "unformatted" in categories_of(cause.summary))
    return tuple(unformatted) or causes


def _as_technique(lesson: Lesson, edits: Sequence[Hunk], error: Error) -> Grading | None:
    hunks = (
        []
        if lesson.diff.endswith(CUT)
        else technique_in(edits, error.summary, error.evidence, lesson.own_names)
    )
    # A check that has said no is not answered by changing its settings.
    if not hunks or (error.is_verdict() and any(map(is_configuration, hunks))):
        return None
    remark = downgrade_remark((), [*filter(is_configuration, hunks)], error.evidence)
    # Another project is told the changed lines, and no path but the name of a tool's own file.
    bare = [
        replace(hunk, path=hunk.path.rpartition("/")[2] if is_configuration(hunk) else "")
        for hunk in hunks
    ]
    is_own_script = any(hunk.path.lower().endswith("makefile") for hunk in hunks)
    portable = "" if is_own_script else Changes((), tuple(bare)).in_words() + remark
    fix = Changes((), tuple(hunks)).in_words() + remark
    return Grading("technique", fix, (), _files(hunks), as_diff(hunks), portable_fix=portable)


def _files(hunks: Sequence[Hunk]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(hunk.path for hunk in hunks))
