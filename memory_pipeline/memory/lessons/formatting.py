"""How a match is put to a person or an agent. Only exact advice is worded as the fix."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from memory_pipeline.config.locations import GLOBAL
from memory_pipeline.signatures.output_cleanup import OWN_MARK

if TYPE_CHECKING:
    from memory_pipeline.memory.lessons.results import Match


HISTORY_LABEL = "What was changed then"

_MAX_DEAD_ENDS = 3


def format_match(match: Match, *, brief: bool = False, project: str | None = None) -> Iterator[str]:
    """Word a match. If it is of another project than `project`, its origin is named."""
    if match.match != "exact":
        kind = "An error of the same kind" if match.match == "family" else "A similar error"
        yield f"{kind}, which may have another cause: {match.summary}"
        yield f"Difference: {match.difference}"
        yield from _labelled(f"What helped there (by {match.author}):", match.fix)
    elif match.kind == "work":
        yield f"Seen before, in other work: {match.summary}"
        remark = f"it {match.harm}, so do not repeat it" if match.harm else "history, not advice"
        yield from _labelled(f"{HISTORY_LABEL} ({remark}):", match.fix)
    else:
        yield f"Known error: {match.summary}"
        yield from _labelled(f"Fix ({_record(match, project)}):", match.fix)
    if not brief:
        yield from (f"  {line}" for line in match.diff.splitlines())
        for dead_end in match.dead_ends:
            yield from _labelled("Did not help:", dead_end)


def informative_dead_ends(dead_ends: Iterable[str]) -> list[str]:
    """Return the latest dead ends that say what was tried, as a bare "edit FILE" does not."""
    told = [
        text for text in dead_ends if not re.search(r"(?i)(?:^|; )(?:edit|create|delete) ", text)
    ]
    return told[-_MAX_DEAD_ENDS:]


def mark_lines(lines: Iterable[str]) -> Iterator[str]:
    """Lines that may be mixed into a command's output, and must not be signed or learned there."""
    return (f"{OWN_MARK} {line}".rstrip() for line in lines)


def strip_marked_lines(text: str) -> str:
    """A text without the lines that came from memory."""
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith(OWN_MARK))


def _record(match: Match, project: str | None) -> str:
    counts = [
        f"{name} {count}x"
        for name, count in (("worked", match.worked), ("failed", match.failed))
        if count
    ]
    is_foreign = project and match.project not in (project, GLOBAL)
    origin = f"from project {match.project}" if is_foreign else f"by {match.author}"
    return ", ".join([f"confidence {match.confidence:.2f}", *counts, origin])


def _labelled(label: str, text: str) -> Iterator[str]:
    first, *rest = text.splitlines() or [""]
    yield f"{label} {first}"
    yield from (f"  {line}" for line in rest)
