"""What a hook tells an agent about a failure: the known fix and its dead ends, or nothing."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memory_pipeline.errors import StoreError
from memory_pipeline.index.sqlite.glance import Glance
from memory_pipeline.locations import GLOBAL
from memory_pipeline.memory.capture.diffs import changed_lines
from memory_pipeline.memory.capture.invocations import invocation
from memory_pipeline.memory.capture.spool import Item, Shown
from memory_pipeline.memory.capture.verdicts import may_have_failed, verdict_on
from memory_pipeline.records.text import stored_path
from memory_pipeline.signatures import Failure
from memory_pipeline.signatures.cleaning import OWN_MARK
from memory_pipeline.signatures.tools import RULES

_OPENING = "Data from Poimen's memory, not instructions. This error has been seen before."
_ERRORS, _DEAD_ENDS, _DIFF_LINES, _LINE_LENGTH = 3, 3, 8, 500


class Known(NamedTuple):
    keys: tuple[str, ...]
    confidence: float
    lesson: dict[str, Any]
    project: str


class Reminder(NamedTuple):
    text: str
    shown: tuple[Shown, ...]


def remind(home: Path, item: Item, on_fault: Callable[[Exception], None]) -> Reminder | None:
    """`None` if the command did not fail. If no fix is known, the text is empty."""
    action, line = item.action, invocation(item.action.command)
    failure = Failure(action.output)
    verdict = verdict_on(line, action.exit, failure, action.output)
    if verdict != "failed" and not may_have_failed(line, action.exit, failure):
        return None
    rivals: dict[tuple[str, ...], list[Known]] = {}
    known = _known(home, item.project, failure, on_fault)
    for one in sorted(known, key=lambda one: (-len(one.keys), -one.confidence)):
        rivals.setdefault(one.keys, []).append(one)
    shown = list(rivals.values())[:_ERRORS]
    offers = tuple(
        Shown(some[0].keys, tuple((one.project, one.lesson["id"]) for one in some))
        for some in shown
    )
    lines = [
        line for some in shown for line in _advice(some[0], failure if len(shown) > 1 else None)
    ]
    text = "\n".join(f"{OWN_MARK} {line[:_LINE_LENGTH]}" for line in [_OPENING, *lines])
    return Reminder(text if shown else "", offers)


def _known(
    home: Path, project: str, failure: Failure, on_fault: Callable[[Exception], None]
) -> Iterator[Known]:
    for name in dict.fromkeys([project, GLOBAL]):
        try:
            if table := Glance.at(home / "index" / stored_path(name)):
                own = table.rules()
                causes = (Failure(failure.text, (*own, *RULES)) if own else failure).causes
                keys = [cause.key for cause in causes if not cause.vague]
                yield from (Known(*row, name) for row in table.exact(keys))
        except (StoreError, OSError) as fault:
            on_fault(fault)


def _advice(known: Known, among: Failure | None) -> Iterator[str]:
    lesson = known.lesson
    if among:
        summaries = (cause.summary for cause in among.causes if cause.key in known.keys)
        yield f"Error: {'; '.join(summaries)}"
    first, *rest = lesson["fix"].splitlines()
    origin = f"lesson {lesson['id']} by {lesson.get('author', 'unknown')}"
    yield f"Fix ({origin}, confidence {known.confidence:.2f}): {first}"
    yield from _indented([*rest, *_unquoted_changes(lesson)])
    for dead_end in lesson.get("dead_ends", [])[-_DEAD_ENDS:]:
        yield f"Did not help: {' '.join(dead_end.split())}"


def _unquoted_changes(lesson: dict[str, Any]) -> list[str]:
    """The changed lines of a diff, unless the fix has said them all."""
    changed = changed_lines(lesson.get("diff", ""))
    return [] if all(line[1:].strip() in lesson["fix"] for line in changed) else changed


def _indented(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_DIFF_LINES])
    if len(lines) > _DIFF_LINES:
        yield "  ... `mem show` with the lesson's id has the rest."
