"""Reduce each error to what decides its fix."""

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

_MOST = 400
_WRAPPERS_KEPT = 3
_LINKS = "The above exception was the direct cause", "During handling of the above exception"
_POINTED = r"""^\S(?:.*[^\w=:])?['"`‘]\S|^['"`‘]|^[A-Z].*[a-z][.:!]$"""
"""A line that quotes something, or is a whole sentence."""
_INNER = "Caused by", "[cause]", "├─▶", "╰─▶"
# Scripts run on when these fail, so their errors count only where nothing worse follows.
_UTILITIES = word_set(
    "cat chmod chown cp du find grep kill ln ls mkdir mv pkill rm rmdir stty tput"
)


class Finding(NamedTuple):
    """One error, in the words of the output."""

    line: int
    message: str
    details: tuple[str, ...] = ()
    test: str = ""
    is_certain: bool = True


def find_errors(lines: Sequence[OutputLine]) -> list[Finding]:
    return _in_tests(lines) or _outside_tests(lines) or _best_guess(lines)


def _outside_tests(lines: Sequence[OutputLine]) -> list[Finding]:
    # A line that ends in a colon and was not continued is the heading of other errors.
    errors = [
        one for one in _errors(lines, 0, len(lines)) if one.details or one.message[-1:] != ":"
    ]
    errors = _unsurvived(errors)
    is_raised = any(lines[error.line].rank == LineRank.EXCEPTION for error in errors)
    if not errors or is_raised or any(map(_names_something, errors)):
        return errors
    if all(masks.is_bland(masks.masked(error.message)) for error in errors):
        complaints = (at for at, line in enumerate(lines) if line.rank == LineRank.COMPLAINT)
        return [*(_finding(lines, at) for at in islice(complaints, _MOST)), *errors]
    # Errors that name nothing may only be the verdict on a complaint just above them.
    above = errors[0].line - 1
    is_complaint = (
        above >= 0 and lines[above].rank == LineRank.COMPLAINT and not lines[above].indent
    )
    complaint = Finding(above, lines[above].message)
    return [complaint, *errors] if is_complaint and _names_something(complaint) else errors


def _names_something(error: Finding) -> bool:
    return bool(error.details) or masks.names_something(masks.masked(error.message))


def _in_tests(lines: Sequence[OutputLine]) -> list[Finding]:
    """The first error of each failed test. What else a test run prints is beside the point."""
    findings: list[Finding] = []
    for test in failed_tests([line.text for line in lines])[:_MOST]:
        # A runner may name a test again in its summary, above lines that are not about it.
        is_again = any(found.test == test.name for found in findings)
        found = _in_test(lines, test)
        if found and (not is_again or lines[found.line].rank >= LineRank.ERROR):
            findings.append(found)
    return findings or _by_recaps(lines)


def _by_recaps(lines: Sequence[OutputLine]) -> list[Finding]:
    """A terse run has no headings, and names its failed tests only in a summary."""
    recaps = [
        (at, found) for at, line in enumerate(lines) if (found := parse_summary_line(line.text))
    ][:_MOST]
    raised = (
        [one for one in _errors(lines, 0, len(lines)) if lines[one.line].rank == LineRank.EXCEPTION]
        if recaps
        else []
    )
    if not raised:
        return [
            Finding(at, _uncut(message), test=test)
            for at, (test, message) in recaps
            if test or message
        ]
    if len(raised) != len(recaps):
        return []
    return [one._replace(test=test) for one, (_, (test, _)) in zip(raised, recaps, strict=True)]


def _uncut(message: str) -> str:
    """A summary cuts its message to the screen, so only the first word is sure to be there."""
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
    """The errors in a range of lines. A chain of exceptions is one, named for its root."""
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
            handled |= {at} if _LINKS[1] in link else set()
        elif chains and _is_inner(lines[at]):
            chains[-1][:0] = [found] if found.message else []
        elif len(chains) < _MOST:
            chains.append([found])
        link = ""
    return [_root(chain, handled) for chain in chains]


def _error_lines(lines: Sequence[OutputLine], start: int, end: int) -> Iterator[int]:
    """The first line of each error, and the lines that link exceptions."""
    margin = ""
    for at in range(start, min(end, len(lines))):
        line = lines[at]
        margin = margin if line.margin == margin else ""
        if line.text.lstrip("E ").startswith(_LINKS):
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
    return (
        Finding(at, message, tuple(more))
        if message or not more
        else Finding(at, more[0], tuple(more[1:]))
    )


def _root(chain: Sequence[Finding], handled: set[int]) -> Finding:
    """The root of a chain, with the wrappers that say what it does not.

    An exception that was raised while another was handled may be a fault of its own, so it counts.
    """
    root, *outers = chain
    kept: list[str] = []
    for outer in outers:
        said = masks.masked(" ".join([root.message, *kept]))
        if not masks.names_something(re.sub(r"\S+\.(?:toml|json|xml)\b", "", said)):
            kept = [*kept, outer.message][-_WRAPPERS_KEPT:]
    if outers and outers[-1].line in handled:
        kept.append(outers[-1].message)
    return root._replace(details=tuple(dict.fromkeys([*root.details, *kept])))


def _unsurvived(errors: list[Finding]) -> list[Finding]:
    def program(error: Finding) -> str:
        return error.message.partition(": ")[0]

    last = next((error for error in reversed(errors) if not masks.is_bland(error.message)), None)
    return [
        error
        for error in errors
        if not last or program(error) not in _UTILITIES or program(error) == program(last)
    ]


def _best_guess(lines: Sequence[OutputLine]) -> list[Finding]:
    """Without a plain error: the most alarming lines, or else all that the output says."""
    rank = max(line.rank for line in lines)
    best = [at for at, line in enumerate(lines) if line.rank == rank and line.message][-_MOST:]
    if rank > LineRank.DOUBT:
        return [_finding(lines, at) for at in best]
    said = [at for at, line in enumerate(lines) if line.rank >= LineRank.PLAIN and line.message]
    # Faint signs prove little one by one, so all that sounds like a message makes one cause.
    authored = [
        at for at in said if lines[at].rank == LineRank.DOUBT and names_its_program(lines[at].text)
    ]
    pointed = [
        at for at in said if lines[at].rank == LineRank.DOUBT or re.search(_POINTED, lines[at].text)
    ]
    if chosen := (authored or pointed or said)[-_MOST:]:
        found = [_finding(lines, at) for at in sorted(chosen, key=lambda at: -lines[at].rank)]
        first, *rest = dict.fromkeys(part for one in found for part in (one.message, *one.details))
        return [Finding(found[0].line, first, tuple(rest))]
    best = best or [at for at, line in enumerate(lines) if line.text][::-1] or [0]
    return [Finding(best[0], lines[best[0]].message, is_certain=False)]


_TELLING_LENGTH = 25
_BARE_ASSERTION = r"[\w.]*Assertion(?:Failed)?Error:?|assert (?:False|0)"
# With no code to go by, these could have come from any line of any program.
_ANYWHERE = (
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


def root_causes(lines: Sequence[OutputLine], rules: Sequence[Rule]) -> list[RootCause]:
    """Each distinct cause once, in the order of the output. A vague one only if it is alone."""
    volatile = [rule_pattern(pattern) for rule in rules for pattern in rule.volatile]
    causes: dict[str, RootCause] = {}
    for finding in find_errors(lines):
        cause = _cause(finding, volatile)
        causes.setdefault(cause.key, cause)
    telling = [cause for cause in causes.values() if not cause.vague]
    # What wraps a tool, or its verbose mode, quotes an error inside a longer one.
    quoted = [cause.key for cause in telling if len(cause.key) >= _TELLING_LENGTH]
    original = [one for one in telling if not any(key in one.key[1:] for key in quoted)]
    return original or list(causes.values())[-1:]


def _cause(finding: Finding, volatile: Sequence[RulePattern]) -> RootCause:
    parts = [masks.masked(part, volatile) for part in (finding.message, *finding.details)]
    said = " ".join(parts).removeprefix("AssertionError: ")
    is_assertion = re.search(ASSERTION, " ".join(parts))
    is_bare = bool(re.search(_ANYWHERE, said)) or masks.is_bland(said)
    # Two tests may fail one comparison for different reasons. Other errors speak for themselves.
    needs_test = finding.test and (is_bare or is_assertion or not masks.names_something(said))
    is_vague = is_bare and not needs_test
    if re.fullmatch(_BARE_ASSERTION, parts[0]):
        # A test's name is not enough, and nor is a line of code; the two together are.
        is_vague = not finding.test or masks.is_bland(" ".join(parts[1:]).replace("raise", ""))
    is_about_values = needs_test or "assert" in parts[0].lower()
    said = said if is_about_values else masks.without_data(said)
    kind = next((part for part in parts if part and not part.endswith(":")), parts[0])
    return RootCause(
        key=masks.key(f"{masks.masked(finding.test)} {said}" if needs_test else said),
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
