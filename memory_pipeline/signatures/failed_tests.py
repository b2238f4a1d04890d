"""Detection of the section of a test runner's output that belongs to each failed test."""

import re
from collections.abc import Sequence
from typing import NamedTuple

ASSERTION = r"(?i)assert|expect|\bgot\b|\bwant|should|^Failed:|mismatch"

_SIGNS = "__ ", "---", "FAIL", "ERROR", "RUN", "●", "✖", "not ok", "1)", "panicked"
"""An output with none of these has no test heading, so the slower pattern is skipped."""
_HEADING = (
    r"\s*(?:_{2,} (?:ERROR (?:at \w+ of |collecting \S+))?(?P<ruled>.*?) _{2,}$"
    r"|-{4} (?P<captured>\S+) std(?:out|err) -{4}$"
    r"|(?:FAIL|ERROR): (?P<labelled>\w+) \([\w.]+\)"
    r"|(?:--- FAIL:|=== (?:RUN|NAME|CONT)|\[ RUN +\]) +(?P<started>\S+)"
    r"|(?:\[ERROR\] +)?(?P<timed>[\w.$]+)(?:\(\S*\))? +(?:-- )?Time elapsed.*<<<"
    r"|(?:●|FAIL .*? >|not ok \d+(?: -)?|✖(?! \d| failing| \[)|\d+\)(?= [A-Za-z]| *$))"
    r" *(?P<titled>.*?)(?: \([\d.]+ ?m?s\))?$"
    r"|\S.* > (?P<suffixed>.+) FAILED$"
    r"|thread '(?!main')(?P<thread>[\w:]+)'.* panicked)"
)
_RECAP = r"(?:FAILED|ERROR) \S+?(?:::(?P<name>.+?)|\.py)(?: - (?P<message>.*))?$"
_PASSED = r"\s*(?:--- (?:PASS|SKIP)|\[ +OK \])"
_END = r"={3,} .* ={3,}$|-{3,} Captured |failures:$|(?:\[\w+\] )?Results:|Tests?(?: Suites)?: "


class FailedTest(NamedTuple):
    """A failed test's name, and the range of output lines that belongs to it."""

    name: str
    start: int
    end: int


def failed_tests(lines: Sequence[str]) -> list[FailedTest]:
    tests: list[FailedTest] = []
    text = "\n".join(lines)
    for number, line in enumerate(lines if any(sign in text for sign in _SIGNS) else ()):
        heading = re.match(_HEADING, line)
        is_open = bool(tests) and tests[-1].end == len(lines)
        if is_open and re.match(_PASSED, line):
            tests.pop()
        elif is_open and (heading or re.match(_END, line)):
            tests[-1] = tests[-1]._replace(end=number)
        if heading and heading.lastgroup:
            title = _title(heading[heading.lastgroup], lines[number + 1 : number + 5])
            start = number + (heading.lastgroup != "thread")
            tests.append(FailedTest(short_name(title), start, len(lines)))
    return tests


def parse_summary_line(line: str) -> tuple[str, str] | None:
    """Return the test and message of a pytest `FAILED` or `ERROR` summary line, or `None`."""
    found = line.startswith(("FAILED ", "ERROR ")) and re.match(_RECAP, line)
    return (short_name(found["name"] or ""), found["message"] or "") if found else None


def short_name(title: str) -> str:
    """Return a test's name without its file, class or suite, which change when it moves."""
    name = re.split(" [>›] ", title)[-1].strip(" :")
    return name if " " in name else re.sub(r"^[\w./$]*(?:::|[.#])(?=\w{4})|\(\)$", "", name)


def _title(first: str, following: Sequence[str]) -> str:
    """Return a test's title, also where a runner prints each enclosing suite on its own line."""
    for line in following:
        if not re.fullmatch(r" {6,}\w[^:]*:?|\w+#\w+.*:", line):
            break
        if line.endswith(":"):
            return line.partition(" [")[0]
    return first
