"""Find the errors in an output's lines: those of failed tests, else plain ones, else a guess."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from memory_pipeline.signatures import masks
from memory_pipeline.signatures.categories import UNFORMATTED
from memory_pipeline.signatures.details import details
from memory_pipeline.signatures.failed_tests import ASSERTION, Test, failed_tests, recap
from memory_pipeline.signatures.lines import Line, Rank, exception_message, names_its_program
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


def find(lines: Sequence[Line]) -> list[Finding]:
    return _in_tests(lines) or _outside_tests(lines) or _best_guess(lines)


def _outside_tests(lines: Sequence[Line]) -> list[Finding]:
    # A line that ends in a colon and was not continued is the heading of other errors.
    errors = [
        one for one in _errors(lines, 0, len(lines)) if one.details or one.message[-1:] != ":"
    ]
    errors = _unsurvived(errors)
    is_raised = any(lines[error.line].rank == Rank.EXCEPTION for error in errors)
    if not errors or is_raised or any(map(_names_something, errors)):
        return errors
    if all(masks.is_bland(masks.masked(error.message)) for error in errors):
        complaints = (at for at, line in enumerate(lines) if line.rank == Rank.COMPLAINT)
        return [*(_finding(lines, at) for at in islice(complaints, _MOST)), *errors]
    # Errors that name nothing may only be the verdict on a complaint just above them.
    above = errors[0].line - 1
    is_complaint = above >= 0 and lines[above].rank == Rank.COMPLAINT and not lines[above].indent
    complaint = Finding(above, lines[above].message)
    return [complaint, *errors] if is_complaint and _names_something(complaint) else errors


def _names_something(error: Finding) -> bool:
    return bool(error.details) or masks.names_something(masks.masked(error.message))


def _in_tests(lines: Sequence[Line]) -> list[Finding]:
    """The first error of each failed test. What else a test run prints is beside the point."""
    findings: list[Finding] = []
    for test in failed_tests([line.text for line in lines])[:_MOST]:
        # A runner may name a test again in its summary, above lines that are not about it.
        is_again = any(found.test == test.name for found in findings)
        found = _in_test(lines, test)
        if found and (not is_again or lines[found.line].rank >= Rank.ERROR):
            findings.append(found)
    return findings or _by_recaps(lines)


def _by_recaps(lines: Sequence[Line]) -> list[Finding]:
    """A terse run has no headings, and names its failed tests only in a summary."""
    recaps = [(at, found) for at, line in enumerate(lines) if (found := recap(line.text))][:_MOST]
    raised = (
        [one for one in _errors(lines, 0, len(lines)) if lines[one.line].rank == Rank.EXCEPTION]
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


def _in_test(lines: Sequence[Line], test: Test) -> Finding | None:
    def is_telling(at: int) -> bool:
        return lines[at].rank > Rank.PLAIN or any(
            re.search(sign, lines[at].message) for sign in (ASSERTION, _POINTED)
        )

    def sureness(error: Finding) -> tuple[bool, Rank]:
        return lines[error.line].text.startswith("E  "), lines[error.line].rank

    opening = [at for at in range(test.start, test.end) if lines[at].rank >= Rank.PLAIN][:3]
    errors = _errors(lines, test.start, test.end)
    errors = errors or [_finding(lines, at) for at in opening if is_telling(at)]
    return max(errors, key=sureness)._replace(test=test.name) if errors else None


def _errors(lines: Sequence[Line], start: int, end: int) -> list[Finding]:
    """The errors in a range of lines. A chain of exceptions is one, named for its root."""
    chains: list[list[Finding]] = []
    handled: set[int] = set()
    link = ""
    for at in _error_lines(lines, start, end):
        if lines[at].rank < Rank.ERROR:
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


def _error_lines(lines: Sequence[Line], start: int, end: int) -> Iterator[int]:
    """The first line of each error, and the lines that link exceptions."""
    margin = ""
    for at in range(start, min(end, len(lines))):
        line = lines[at]
        margin = margin if line.margin == margin else ""
        if line.text.lstrip("E ").startswith(_LINKS):
            yield at
        elif line.rank >= Rank.ERROR and (line.message or not line.margin):
            if not margin or _is_inner(line):
                yield at
            margin = line.margin


def _is_inner(line: Line) -> bool:
    return line.text.lstrip("E \t").startswith(_INNER)


def _finding(lines: Sequence[Line], at: int) -> Finding:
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


def _best_guess(lines: Sequence[Line]) -> list[Finding]:
    """Without a plain error: the most alarming lines, or else all that the output says."""
    rank = max(line.rank for line in lines)
    best = [at for at, line in enumerate(lines) if line.rank == rank and line.message][-_MOST:]
    if rank > Rank.DOUBT:
        return [_finding(lines, at) for at in best]
    said = [at for at, line in enumerate(lines) if line.rank >= Rank.PLAIN and line.message]
    # Faint signs prove little one by one, so all that sounds like a message makes one cause.
    authored = [
        at for at in said if lines[at].rank == Rank.DOUBT and names_its_program(lines[at].text)
    ]
    pointed = [
        at for at in said if lines[at].rank == Rank.DOUBT or re.search(_POINTED, lines[at].text)
    ]
    if chosen := (authored or pointed or said)[-_MOST:]:
        found = [_finding(lines, at) for at in sorted(chosen, key=lambda at: -lines[at].rank)]
        first, *rest = dict.fromkeys(part for one in found for part in (one.message, *one.details))
        return [Finding(found[0].line, first, tuple(rest))]
    best = best or [at for at, line in enumerate(lines) if line.text][::-1] or [0]
    return [Finding(best[0], lines[best[0]].message, is_certain=False)]
