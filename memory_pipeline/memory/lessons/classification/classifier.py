"""Classify a lesson as a correction, a remedy, a technique or ordinary work.

A lesson's causes and classification are derived from its stored evidence. The index caches them,
and they are derived again when the algorithm or the project's rules change.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import Hunk
from memory_pipeline.domain.lessons import ANY, Correction, Grading, Lesson, LessonAnalysis
from memory_pipeline.domain.signature_rules import Cause, Rule
from memory_pipeline.index import Index
from memory_pipeline.memory.capture.command_line import analyze_command_line
from memory_pipeline.memory.capture.diffs import TRUNCATION_MARK, ChangeSet, format_diff, parse_diff
from memory_pipeline.memory.lessons.classification import (
    dangerous_fixes,
    portability,
    remedies,
    techniques,
)
from memory_pipeline.memory.lessons.classification.corrections import (
    ErrorOutput,
    correction_between,
)
from memory_pipeline.memory.lessons.correction_matching import (
    describe_correction,
    parts_of,
    right_form,
)
from memory_pipeline.redaction import redact_by_rules
from memory_pipeline.signatures.error_categories import UsageErrors, categories_of
from memory_pipeline.signatures.failure import VERSION, Failure, summary_of
from memory_pipeline.signatures.tool_rules import RULES

_MAX_TECHNIQUE_ERRORS = 2

_BATCH_SIZE = 500


def classify(lesson: Lesson, causes: tuple[Cause, ...]) -> LessonAnalysis:
    """Return the causes that a lesson fixes, and its kind with the changes that mattered."""
    work = Grading("work", lesson.fix, lesson.commands, lesson.files, lesson.diff)
    if not lesson.is_observed:
        if lesson.correction and lesson.fix == describe_correction(lesson.correction):
            return causes, replace(work, kind="correction", correction=lesson.correction)
        harm = dangerous_fixes.find_harm_in_text(lesson.fix) if lesson.is_from_agent else ""
        kind = "technique" if lesson.diff and not lesson.commands else "remedy"
        return causes, replace(work, kind="work" if harm else kind, harm=harm)
    error = ErrorOutput(summary_of(causes), UsageErrors(lesson.evidence))
    edits = parse_diff(lesson.diff, lesson.files)
    if correction := lesson.correction or _correction_in(lesson, error):
        return causes, _as_correction(correction, lesson, error)
    if harm := dangerous_fixes.find_harm(lesson.commands, edits):
        return causes, replace(work, harm=harm)
    if remedy := _as_remedy(lesson, edits, error, causes):
        return _answered_by(remedy, causes), remedy
    # If edits fixed several errors at once, it is unknown which edit fixed which.
    is_one_error = len({cause.family for cause in causes}) <= _MAX_TECHNIQUE_ERRORS
    return causes, (is_one_error and _as_technique(lesson, edits, error)) or work


def analyze_lesson(lesson: Lesson, rules: Sequence[Rule]) -> LessonAnalysis:
    """Derive a lesson's causes and classification from its evidence."""
    # An old lesson may hold a secret that is now redacted from the outputs it should match.
    evidence, remaining = (redact_by_rules(text) for text in (lesson.evidence, lesson.remaining))
    causes = Failure(evidence, rules).causes
    left = {cause.key for cause in Failure(remaining, rules).causes}
    return classify(lesson, tuple(cause for cause in causes if cause.key not in left) or causes)


def sign_lessons(index: Index) -> bool:
    """Recompute and cache lessons' outdated causes and kinds. Return whether there were any."""
    rules, has_signed = rules_of(index), False
    while unsigned := index.lessons.unsigned(VERSION, _BATCH_SIZE):
        lessons = (standing.lesson for standing in unsigned)
        analyses = {lesson.id: analyze_lesson(lesson, rules) for lesson in lessons}
        index.lessons.sign(VERSION, analyses)
        has_signed = True
    return has_signed


def rules_of(index: Index) -> tuple[Rule, ...]:
    """Return a project's signature rules, followed by the built-in ones, which they override."""
    return (*index.lessons.rules(), *RULES)


def _correction_in(lesson: Lesson, error: ErrorOutput) -> Correction | None:
    """Return the change from a lesson's failed command to its one fix command, or `None`."""
    if len(lesson.commands) != 1 or lesson.files:
        return None
    old, new = analyze_command_line(lesson.command), analyze_command_line(lesson.commands[0])
    failed = [part for part in parts_of(lesson.command, "/", "/") if part.number == old.place]
    passed = parts_of(lesson.commands[0], "/", "/")
    is_comparable = old.words == new.words and failed and passed
    return correction_between(failed[0], passed[-1], error) if is_comparable else None


def _as_correction(correction: Correction, lesson: Lesson, error: ErrorOutput) -> Grading:
    right = [right_form(correction)]
    remark = dangerous_fixes.downgrade_remark(right, (), error.evidence)
    fix = describe_correction(correction) + remark
    is_shell_only = correction.unquoted or correction.mangled
    harm = "" if is_shell_only else dangerous_fixes.find_harm(right)
    if harm := harm or dangerous_fixes.find_dropped_safeguard(correction.removed, correction.added):
        return Grading("work", fix, lesson.commands, harm=harm)
    return Grading(
        "correction",
        fix,
        lesson.commands,
        correction=correction,
        portable_fix=fix if portability.is_portable_correction(correction) else "",
        is_machine_wide=portability.is_machine_wide(correction),
    )


def _as_remedy(
    lesson: Lesson, edits: Sequence[Hunk], error: ErrorOutput, causes: Sequence[Cause]
) -> Grading | None:
    candidates = remedies.candidate_commands(lesson.commands, lesson.command)
    commands = remedies.explained_commands(candidates, error)
    if edits and not all("unformatted" in categories_of(cause.summary) for cause in causes):
        # People run a formatter routinely, after the edit that mattered.
        commands = [command for command in commands if not re.search(remedies.FIXER, command)]
    if not (commands or edits):
        commands = remedies.plausible_commands(candidates, error)
    if not commands or (edits and error.is_own_code()):
        return None
    # An installation that names no package reads a file, so that file's edit is part of the fix.
    is_from_file = any(re.search(r" -r |(?:install|sync|\bi|\bci)$", text) for text in commands)
    needed = [hunk for hunk in edits if is_from_file and techniques.is_configuration(hunk)]
    if needed and not (needed := techniques.find_technique(needed, error.summary, error.evidence)):
        return None
    general = (remedies.generalize_arguments(text, lesson.command) for text in commands)
    steps = tuple(dict.fromkeys(general))
    fix = ChangeSet(steps, tuple(needed)).describe()
    fix += f", where {ANY} is the failed command's arguments" * any(ANY in text for text in steps)
    fix += dangerous_fixes.downgrade_remark(steps, needed, error.evidence)
    portable = fix if portability.are_portable_commands(steps) and not needed else ""
    return Grading("remedy", fix, steps, _files(needed), format_diff(needed), portable_fix=portable)


def _answered_by(remedy: Grading, causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
    """Return the causes that a remedy fixes. A formatter fixes only the formatting errors."""
    if not all(re.search(remedies.FIXER, command) for command in remedy.commands):
        return causes
    unformatted = (cause for cause in causes if "unformatted" in categories_of(cause.summary))
    return tuple(unformatted) or causes


def _as_technique(lesson: Lesson, edits: Sequence[Hunk], error: ErrorOutput) -> Grading | None:
    if lesson.diff.endswith(TRUNCATION_MARK):
        return None
    hunks = techniques.find_technique(edits, error.summary, error.evidence, lesson.own_names)
    settings = [*filter(techniques.is_configuration, hunks)]
    # Changing a check's settings is not a fix for what the check rejected.
    if not hunks or (error.is_verdict() and settings):
        return None
    remark = dangerous_fixes.downgrade_remark((), settings, error.evidence)
    # Other projects get the changed lines, and no path except a configuration file's name.
    names = {hunk.path: hunk.path.rpartition("/")[2] for hunk in settings}
    bare = [replace(hunk, path=names.get(hunk.path, "")) for hunk in hunks]
    is_own_script = any(hunk.path.lower().endswith("makefile") for hunk in hunks)
    portable = "" if is_own_script else ChangeSet((), tuple(bare)).describe() + remark
    fix = ChangeSet((), tuple(hunks)).describe() + remark
    return Grading("technique", fix, (), _files(hunks), format_diff(hunks), portable_fix=portable)


def _files(hunks: Sequence[Hunk]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(hunk.path for hunk in hunks))
