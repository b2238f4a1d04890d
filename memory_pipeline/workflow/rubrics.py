"""Score a commit by a rubric: weighted criteria, each a command, a pattern or a question."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from memory_pipeline.system.patterns import BoundedPattern
from memory_pipeline.workflow.definition import Criterion, Rubric

_ROUNDING = 1e-9
_PATTERN_SECONDS = 5.0


class Examiner(Protocol):
    def command(self, line: str) -> tuple[bool, str]: ...

    def question(self, name: str, text: str) -> tuple[bool, str]: ...

    def texts(self, files: str | None) -> Iterator[tuple[str, str]]:
        """The files that fit a pattern, by path. Without one, the lines that the change adds."""


class Mark(NamedTuple):
    name: str
    criterion: Criterion
    score: float
    passed: bool
    detail: str


class Scored(NamedTuple):
    passed: bool
    score: float
    summary: str
    categories: tuple[str, ...]
    report: str


def score(rubric: Rubric, examiner: Examiner) -> Scored:
    """It passes at its threshold, unless a required criterion fails, however deep that lies.

    Raises `SlowPatternError`, since a search that was cut short proves neither way.
    """
    marks: list[Mark] = []
    total = _weighed(rubric.criteria, "", examiner, marks)
    failed = [mark for mark in marks if not mark.passed]
    required = [mark.name for mark in failed if mark.criterion.required]
    summary = f"Scored {total:.2f}, and needs {rubric.threshold:.2f}."
    summary += f" Required, and failed: {', '.join(required)}." if required else ""
    categories = tuple(sorted({mark.criterion.category for mark in failed} - {""}))
    summary += f" Kinds of failure: {', '.join(categories)}." if categories else ""
    lines = (
        f"{'Passed' if mark.passed else 'FAILED'} {mark.name}"
        + ("" if mark.passed or not mark.detail else f": {mark.detail}")
        for mark in marks
    )
    passed = total + _ROUNDING >= rubric.threshold and not required
    return Scored(passed, round(total, 6), summary, categories, "\n".join([summary, *lines]))


def _weighed(
    criteria: Sequence[Criterion], path: str, examiner: Examiner, marks: list[Mark]
) -> float:
    points = 0.0
    for one in criteria:
        name = path + one.id
        if one.criteria:
            value = _weighed(one.criteria, f"{name}/", examiner, marks)
            passed, detail = (
                value + _ROUNDING >= (1 if one.threshold is None else one.threshold),
                "",
            )
            value = value if passed or one.threshold is None else 0
        else:
            passed, detail = _examined(one, name, examiner)
            value = float(passed)
        marks.append(Mark(name, one, value, passed, detail))
        points += one.weight * value
    return points / sum(one.weight for one in criteria)


def _examined(criterion: Criterion, name: str, examiner: Examiner) -> tuple[bool, str]:
    if criterion.run:
        return examiner.command(criterion.run)
    if criterion.question:
        return examiner.question(name, criterion.question)
    pattern = BoundedPattern(criterion.pattern or "", _PATTERN_SECONDS, re.M)
    place = next(
        (path for path, text in examiner.texts(criterion.files) if pattern.search(text)), None
    )
    if criterion.absent:
        return place is None, f"/{criterion.pattern}/ must not be in {place}."
    return (
        place is not None,
        f"/{criterion.pattern}/ is not in {criterion.files or 'the added lines'}.",
    )


def leaves(criteria: Sequence[Criterion]) -> Iterator[Criterion]:
    for one in criteria:
        yield from leaves(one.criteria) if one.criteria else [one]
