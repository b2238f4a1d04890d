"""Pick the root causes of a failure out of its lines."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory_pipeline.records.rules import Rule
from memory_pipeline.signatures import masks
from memory_pipeline.signatures.details import details
from memory_pipeline.signatures.failed_tests import Test, failed_tests, recap
from memory_pipeline.signatures.lines import Line, Rank, exception_message, read_line

_MOST_FINDINGS = 400
_ASSERTION = re.compile(r"(?i)assert|expect|\bgot\b|\bwant|should|^Failed:|mismatch")
_BARE_ASSERTION = re.compile(r"[\w.]*Assertion(?:Failed)?Error:?")
# With no code to go by, these could have come from any line of any program.
_ANYWHERE = re.compile(
    r"(?:^[\w.$]*(?:Error|Exception):?|'NoneType' object is not \w+"
    r"|on a `None` value|nil pointer dereference)\s*$"
)
_INNER = re.compile(r"\s*(?:E +)?(?:Caused by|\[cause\]|[├╰]─▶)")
_OUTER = re.compile(
    r"\s*(?:E +)?(?:The above exception was the (?P<direct>direct)|During handling of the above)"
)
_PANIC = re.compile(r"thread .* panicked at")


class Finding(NamedTuple):
    """One error, in the words of the output."""

    line: int
    message: str
    details: tuple[str, ...] = ()
    test: str = ""
    is_certain: bool = True


class Found(NamedTuple):
    """One root cause, before its keys are hashed."""

    key: str
    family: str
    summary: str
    line: int
    vague: bool


def read_lines(texts: Sequence[str], rules: Sequence[Rule]) -> list[Line]:
    """Rank each line by the habits of all tools, and then by the rules of those at hand."""
    lines = [read_line(text) for text in texts]
    for rule in rules:
        for patterns, rank in ((rule.noise, Rank.NOISE), (rule.cause, Rank.ERROR)):
            for search in (re.compile(pattern).search for pattern in patterns):
                for number, line in enumerate(lines):
                    if search(line.text):
                        lines[number] = line._replace(rank=rank, margin=line.margin * (not rank))
    return lines


def root_causes(lines: Sequence[Line], rules: Sequence[Rule]) -> list[Found]:
    """Each distinct cause once, in the order of the output."""
    findings = _in_tests(lines) or _errors(lines, 0, len(lines)) or _best_guess(lines)
    volatile = [pattern for rule in rules for pattern in rule.volatile]
    causes: dict[str, Found] = {}
    for finding in findings:
        cause = _cause(finding, volatile)
        causes.setdefault(cause.key, cause)
    return [cause for cause in causes.values() if not cause.vague] or list(causes.values())[-1:]


def _in_tests(lines: Sequence[Line]) -> list[Finding]:
    """The first error of each failed test. What else a test run prints is beside the point."""
    tests = failed_tests([line.text for line in lines])[:_MOST_FINDINGS]
    findings: list[Finding] = []
    for test in tests:
        # A runner may name a test again in its summary, above lines that are not about it.
        is_again = any(found.test == test.name for found in findings)
        found = _in_test(lines, test)
        if found and (not is_again or lines[found.line].rank >= Rank.ERROR):
            findings.append(found)
    if findings:
        return findings
    if any(line.rank == Rank.EXCEPTION for line in lines):
        return []
    recaps = ((number, recap(line.text)) for number, line in enumerate(lines))
    return [Finding(number, found[1], test=found[0]) for number, found in recaps if found]


def _in_test(lines: Sequence[Line], test: Test) -> Finding | None:
    body = range(test.start, test.end)
    errors = _errors(lines, test.start, test.end)
    if not errors:
        opening = [at for at in body if lines[at].rank >= Rank.PLAIN][:3]
        telling = (
            at
            for at in opening
            if lines[at].rank > Rank.PLAIN or _ASSERTION.search(lines[at].message)
        )
        errors = [_finding(lines, at) for at in telling]

    def sureness(error: Finding) -> tuple[bool, Rank]:
        return lines[error.line].text.startswith("E  "), lines[error.line].rank

    return max(errors, key=sureness)._replace(test=test.name) if errors else None


def _errors(lines: Sequence[Line], start: int, end: int) -> list[Finding]:
    """The errors in a range of lines. A chain of exceptions is one, named for its root."""
    findings: list[Finding] = []
    outer: re.Match[str] | None = None
    root: Finding | None = None
    for at in _error_lines(lines, start, end):
        if lines[at].rank < Rank.ERROR:
            outer = _OUTER.match(lines[at].text) if findings else None
            continue
        found = _finding(lines, at)
        if outer and root:
            findings[-1] = _chained(root, found, always=not outer["direct"])
        elif findings and _INNER.match(lines[at].text):
            findings[-1], root = _chained(found, findings[-1], always=False), found
        else:
            findings.append(root := found)
        outer = None
        if len(findings) == _MOST_FINDINGS:
            break
    return findings


def _error_lines(lines: Sequence[Line], start: int, end: int) -> Iterator[int]:
    """The first line of each error, and the lines that link exceptions."""
    margin = ""
    for at in range(start, end):
        line = lines[at]
        margin = margin if line.margin == margin else ""
        if _OUTER.match(line.text):
            yield at
        elif line.rank >= Rank.ERROR and (line.message or not line.margin):
            if not margin or _INNER.match(line.text):
                yield at
            margin = line.margin


def _finding(lines: Sequence[Line], at: int) -> Finding:
    message = exception_message(lines[at])
    if _PANIC.match(message) or message.startswith("Caused by:"):
        # Its thread and place say nothing. The message follows, on this line or the next.
        message = re.sub(r"^(?:Caused by: *|thread .* panicked at (?:\S+:$)?)", "", message)
    return Finding(at, message, tuple(details(lines, at, message)))


def _chained(root: Finding, outer: Finding, *, always: bool) -> Finding:
    """The exception that wraps a root counts too, if it says what the root does not."""
    if not always and masks.names_something(masks.masked(root.message)):
        return root
    return root._replace(details=(*root.details, outer.message))


def _best_guess(lines: Sequence[Line]) -> list[Finding]:
    """Without a plain error: the most alarming lines, or else all that the output says."""
    rank = max(line.rank for line in lines)
    best = [at for at, line in enumerate(lines) if line.rank == rank and line.message]
    if rank > Rank.DOUBT:
        return [_finding(lines, at) for at in best[-_MOST_FINDINGS:]]
    if rank > Rank.CLOSING:
        named = [
            at for at in best if rank == Rank.DOUBT and re.match(r"[a-z]\S*: ", lines[at].text)
        ]
        if named:
            return [_finding(lines, at) for at in named[-_MOST_FINDINGS:]]
        others = [
            line.message
            for at, line in enumerate(lines)
            if line.rank >= Rank.PLAIN and at != best[-1]
        ]
        return [Finding(best[-1], lines[best[-1]].message, tuple(others[-_MOST_FINDINGS:]))]
    best = best or [at for at, line in enumerate(lines) if line.text]
    return [Finding(at, lines[at].message, is_certain=False) for at in best[:1]]


def _cause(finding: Finding, volatile: Sequence[str]) -> Found:
    message = masks.masked(finding.message, volatile)
    more = [masks.masked(detail, volatile) for detail in finding.details]
    said = " ".join([message, *more])
    # Two tests may fail one comparison for different reasons. Other errors speak for themselves.
    test = (
        finding.test
        if _ASSERTION.search(said) or _ANYWHERE.search(said) or not masks.names_something(said)
        else ""
    )
    is_bare = _BARE_ASSERTION.fullmatch(message) or _ANYWHERE.search(said) or masks.is_bland(said)
    kind = next((part for part in (message, *more) if not part.endswith(":") and part), message)
    summary = " ".join([f"{finding.test}:" * bool(finding.test), finding.message])
    for detail in finding.details:
        summary += f" {detail}" if summary.endswith((":", " ")) else f" | {detail}"
    return Found(
        key=masks.key(f"{masks.masked(test)} {said.removeprefix('AssertionError: ')}"),
        family=masks.family(kind),
        summary=" ".join(summary.split()),
        line=finding.line,
        vague=not finding.is_certain or (bool(is_bare) and not test),
    )
