"""Extraction of an output's root causes: its errors, each reduced to what determines the fix."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.signatures import masks
from memory_pipeline.signatures.error_categories import UNFORMATTED
from memory_pipeline.signatures.error_details import details
from memory_pipeline.signatures.failed_tests import (
    ASSERTION,
    FailedTest,
    failed_tests,
    parse_summary_line,
)
from memory_pipeline.signatures.line_ranking import (
    LineRank,
    OutputLine,
    exception_message,
    names_its_program,
)
from memory_pipeline.signatures.tool_rules import RulePattern, rule_pattern
from memory_pipeline.system.text import word_set

_MAX_ERRORS = 400
_WRAPPERS_KEPT = 3
_CHAIN_LINKS = "The above exception was the direct cause", "During handling of the above exception"
_POINTED = r"""^\S(?:.*[^\w=:])?['"`‘]\S|^['"`‘]|^[A-Z].*[a-z][.:!]$"""
"""A line that quotes something, or is a whole sentence."""
_INNER = "Caused by", "[cause]", "├─▶", "╰─▶"
# Scripts run on when these fail, so their errors count only where nothing worse follows.
_UTILITIES = word_set(
    "cat chmod chown cp du find grep kill ln ls mkdir mv pkill rm rmdir stty tput"
)

_MIN_QUOTED_LENGTH = 25
_BARE_ASSERTION = r"[\w.]*Assertion(?:Failed)?Error:?|assert (?:False|0)"
# With no code to go by, these could have come from any line of any program.
_GENERIC_ERROR = (
    r"(?:^[\w.$]*(?:Error|Exception):?|'NoneType' object is not \w+"
    r"|on a `None` value|nil pointer dereference)\s*$"
)


class RootCause(NamedTuple):
    """One root cause, before its keys are hashed."""

    key: str
    family: str
    summary: str
    line: int
    vague: bool


class Finding(NamedTuple):
    """An error found in the output, before masking: its line, message, details and test."""

    line: int
    message: str
    details: tuple[str, ...] = ()
    test: str = ""
    is_certain: bool = True


def root_causes(lines: Sequence[OutputLine], rules: Sequence[Rule]) -> list[RootCause]:
    """Return an output's distinct root causes, less vague ones. If all are vague, keep the last."""
    volatile = [rule_pattern(pattern) for rule in rules for pattern in rule.volatile]
    causes: dict[str, RootCause] = {}
    for finding in _in_tests(lines) or _outside_tests(lines) or _best_guess(lines):
        cause = _cause(finding, volatile)
        causes.setdefault(cause.key, cause)
    telling = [cause for cause in causes.values() if not cause.vague]
    # A wrapper, or a tool's verbose mode, repeats an error inside a longer message.
    quoted = [cause.key for cause in telling if len(cause.key) >= _MIN_QUOTED_LENGTH]
    original = [cause for cause in telling if not any(key in cause.key[1:] for key in quoted)]
    return original or list(causes.values())[-1:]


def _cause(finding: Finding, volatile: Sequence[RulePattern]) -> RootCause:
    parts = [masks.masked(part, volatile) for part in (finding.message, *finding.details)]
    message = " ".join(parts).removeprefix("AssertionError: ")
    is_assertion = re.search(ASSERTION, " ".join(parts))
    is_bare = bool(re.search(_GENERIC_ERROR, message)) or masks.is_bland(message)
    # Two tests may fail one comparison for different reasons. Other errors speak for themselves.
    needs_test = finding.test and (is_bare or is_assertion or not masks.names_something(message))
    is_vague = is_bare and not needs_test
    if re.fullmatch(_BARE_ASSERTION, parts[0]):
        # A test's name is not enough, and nor is a line of code; the two together are.
        is_vague = not finding.test or masks.is_bland(" ".join(parts[1:]).replace("raise", ""))
    is_about_values = needs_test or "assert" in parts[0].lower()
    message = message if is_about_values else masks.without_data(message)
    kind = next((part for part in parts if part and not part.endswith(":")), parts[0])
    return RootCause(
        key=masks.key(f"{masks.masked(finding.test)} {message}" if needs_test else message),
        family=masks.family(kind),
        summary=_summary(finding),
        line=finding.line,
        vague=not finding.is_certain or is_vague,
    )


def _summary(finding: Finding) -> str:
    summary = f"{finding.test}: {finding.message}" if finding.test else finding.message
    for detail in finding.details:
        summary += f" {detail}" if summary.endswith((":", " ")) else f" | {detail}"
    return " ".join(summary.split())


def _outside_tests(lines: Sequence[OutputLine]) -> list[Finding]:
    # A line that ends in a colon and was not continued is the heading of other errors.
    found = _errors(lines, 0, len(lines))
    errors = [error for error in found if error.details or not error.message.endswith(":")]
    errors = _without_survived_errors(errors)
    is_raised = any(lines[error.line].rank == LineRank.EXCEPTION for error in errors)
    if not errors or is_raised or any(map(_names_something, errors)):
        return errors
    if all(masks.is_bland(masks.masked(error.message)) for error in errors):
        complaints = (at for at, line in enumerate(lines) if line.rank == LineRank.COMPLAINT)
        return [*(_finding(lines, at) for at in islice(complaints, _MAX_ERRORS)), *errors]
    # Errors that name nothing may only be the verdict on a complaint just above them.
    above = errors[0].line - 1
    if above < 0 or lines[above].rank != LineRank.COMPLAINT or lines[above].indent:
        return errors
    complaint = Finding(above, lines[above].message)
    return [complaint, *errors] if _names_something(complaint) else errors


def _names_something(error: Finding) -> bool:
    return bool(error.details) or masks.names_something(masks.masked(error.message))


def _in_tests(lines: Sequence[OutputLine]) -> list[Finding]:
    """Return the main error of each failed test, and ignore the rest of the test run's output."""
    findings: list[Finding] = []
    for test in failed_tests([line.text for line in lines])[:_MAX_ERRORS]:
        # A runner may name a test again in its summary, above lines that are not about it.
        is_again = any(found.test == test.name for found in findings)
        found = _in_test(lines, test)
        if found and (not is_again or lines[found.line].rank >= LineRank.ERROR):
            findings.append(found)
    return findings or _in_summary_lines(lines)


def _in_summary_lines(lines: Sequence[OutputLine]) -> list[Finding]:
    """Return the errors of a terse test run, which names its failed tests only in a summary."""
    parsed = enumerate(parse_summary_line(line.text) for line in lines)
    recaps = [(at, found) for at, found in parsed if found][:_MAX_ERRORS]
    errors = _errors(lines, 0, len(lines)) if recaps else []
    raised = [error for error in errors if lines[error.line].rank == LineRank.EXCEPTION]
    if not raised:
        return [
            Finding(at, _reliable_part(message), test=test)
            for at, (test, message) in recaps
            if test or message
        ]
    if len(raised) != len(recaps):
        return []
    return [error._replace(test=test) for error, (_, (test, _)) in zip(raised, recaps, strict=True)]


def _reliable_part(message: str) -> str:
    """Keep only the first word of a summary message that was truncated to the screen's width."""
    return message.partition(" ")[0] if message.endswith("...") else message


def _in_test(lines: Sequence[OutputLine], test: FailedTest) -> Finding | None:
    def is_telling(at: int) -> bool:
        return lines[at].rank > LineRank.PLAIN or any(
            re.search(sign, lines[at].message) for sign in (ASSERTION, _POINTED)
        )

    def sureness(error: Finding) -> tuple[bool, LineRank]:
        return lines[error.line].text.startswith("E  "), lines[error.line].rank

    opening = [at for at in range(test.start, test.end) if lines[at].rank >= LineRank.PLAIN][:3]
    errors = _errors(lines, test.start, test.end)
    errors = errors or [_finding(lines, at) for at in opening if is_telling(at)]
    return max(errors, key=sureness)._replace(test=test.name) if errors else None


def _errors(lines: Sequence[OutputLine], start: int, end: int) -> list[Finding]:
    """Return the errors in a range of lines. A chain of exceptions counts once, as its root."""
    chains: list[list[Finding]] = []
    handled: set[int] = set()
    link = ""
    for at in _error_lines(lines, start, end):
        if lines[at].rank < LineRank.ERROR:
            link = lines[at].text
            continue
        found = _finding(lines, at)
        if chains and link:
            chains[-1].append(found)
            handled |= {at} if _CHAIN_LINKS[1] in link else set()
        elif chains and _is_inner(lines[at]):
            chains[-1][:0] = [found] if found.message else []
        elif len(chains) < _MAX_ERRORS:
            chains.append([found])
        link = ""
    return [_root(chain, handled) for chain in chains]


def _error_lines(lines: Sequence[OutputLine], start: int, end: int) -> Iterator[int]:
    """Yield the index of each error's first line, and of each line that chains exceptions."""
    margin = ""
    for at in range(start, min(end, len(lines))):
        line = lines[at]
        margin = margin if line.margin == margin else ""
        if line.text.lstrip("E ").startswith(_CHAIN_LINKS):
            yield at
        elif line.rank >= LineRank.ERROR and (line.message or not line.margin):
            if not margin or _is_inner(line):
                yield at
            margin = line.margin


def _is_inner(line: OutputLine) -> bool:
    return line.text.lstrip("E \t").startswith(_INNER)


def _finding(lines: Sequence[OutputLine], at: int) -> Finding:
    message = exception_message(lines[at]).removeprefix("Caused by:").strip()
    if " panicked at " in message:  # Its thread and its place say nothing.
        message = re.sub(r"^thread .* panicked at (?:\S+:$)?", "", message)
    if re.search(UNFORMATTED, message):
        return Finding(at, message.rstrip(":"))
    more = details(lines, at, message)
    if more and not message:
        message, *more = more
    return Finding(at, message, tuple(more))


def _root(chain: Sequence[Finding], handled: set[int]) -> Finding:
    """Return the root of an exception chain, with the outer messages that add information."""
    # An exception raised while another was being handled may be a separate fault, so it is kept.
    root, *outers = chain
    kept: list[str] = []
    for outer in outers:
        masked_text = masks.masked(" ".join([root.message, *kept]))
        if not masks.names_something(re.sub(r"\S+\.(?:toml|json|xml)\b", "", masked_text)):
            kept = [*kept, outer.message][-_WRAPPERS_KEPT:]
    if outers and outers[-1].line in handled:
        kept.append(outers[-1].message)
    return root._replace(details=tuple(dict.fromkeys([*root.details, *kept])))


def _without_survived_errors(errors: list[Finding]) -> list[Finding]:
    """Drop the errors of utilities such as `rm` if the script went on to fail elsewhere."""

    def program(error: Finding) -> str:
        return error.message.partition(": ")[0]

    last = next((error for error in reversed(errors) if not masks.is_bland(error.message)), None)
    survived = _UTILITIES - {program(last)} if last else frozenset()
    return [error for error in errors if program(error) not in survived]


def _best_guess(lines: Sequence[OutputLine]) -> list[Finding]:
    """Guess the causes of an output with no definite error, from its most alarming lines."""
    rank = max(line.rank for line in lines)
    highest = [at for at, line in enumerate(lines) if line.rank == rank and line.message]
    best = highest[-_MAX_ERRORS:]
    if rank > LineRank.DOUBT:
        return [_finding(lines, at) for at in best]
    worded = [at for at, line in enumerate(lines) if line.rank >= LineRank.PLAIN and line.message]
    # Weak signs prove little singly, so all the message-like lines together form one cause.
    doubtful = {at for at in worded if lines[at].rank == LineRank.DOUBT}
    authored = [at for at in worded if at in doubtful and names_its_program(lines[at].text)]
    pointed = [at for at in worded if at in doubtful or re.search(_POINTED, lines[at].text)]
    if chosen := (authored or pointed or worded)[-_MAX_ERRORS:]:
        found = [_finding(lines, at) for at in sorted(chosen, key=lambda at: -lines[at].rank)]
        first, *rest = dict.fromkeys(
            part for finding in found for part in (finding.message, *finding.details)
        )
        return [Finding(found[0].line, first, tuple(rest))]
    best = best or [at for at, line in enumerate(lines) if line.text][::-1] or [0]
    return [Finding(best[0], lines[best[0]].message, is_certain=False)]
