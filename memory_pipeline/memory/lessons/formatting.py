"""Format lessons as text for a person or an agent. Only an exact match is presented as the fix."""

import math
import re
from collections.abc import Iterable, Iterator

from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.signatures.output_cleanup import OWN_MARK

HISTORY_LABEL = "What was changed then"

_MAX_DEAD_ENDS = 3


def format_match(match: Match, *, brief: bool = False, project: str | None = None) -> Iterator[str]:
    """Yield the lines that present a match. `brief` leaves out its diff and failed attempts."""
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
        yield from _labelled(f"Fix ({_track_record(match, project)}):", match.fix)
    if not brief:
        yield from (f"  {line}" for line in match.diff.splitlines())
        for dead_end in match.dead_ends:
            yield from _labelled("Did not help:", dead_end)


def informative_dead_ends(dead_ends: Iterable[str]) -> list[str]:
    """Return the last few failed attempts that say what was tried, unlike a bare "edit FILE"."""
    bare = re.compile(r"(?i)(?:^|; )(?:edit|create|delete) ")
    return [text for text in dead_ends if not bare.search(text)][-_MAX_DEAD_ENDS:]


def mark_lines(lines: Iterable[str]) -> Iterator[str]:
    """Prefix lines with Poimen's marker, so that they are never mistaken for a command's output."""
    return (f"{OWN_MARK} {line}".rstrip() for line in lines)


def strip_marked_lines(text: str) -> str:
    """Return a text without the lines that start with Poimen's marker."""
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith(OWN_MARK))


def _track_record(match: Match, project: str | None) -> str:
    outcomes = {"worked": match.worked, "failed": match.failed}
    counts = [f"{name} {count}x" for name, count in outcomes.items() if count]
    is_foreign = project and match.project not in (project, GLOBAL)
    origin = f"from project {match.project}" if is_foreign else f"by {match.author}"
    return ", ".join([f"confidence {match.confidence:.2f}", *counts, origin])


def _labelled(label: str, text: str) -> Iterator[str]:
    first, *rest = text.splitlines() or [""]
    yield f"{label} {first}"
    yield from (f"  {line}" for line in rest)


_TOKEN = re.compile(r"[A-Za-z]{1,5}|\d\d?|\n|[^ \t]")


def count_tokens(text: str) -> int:
    """Estimate a text's token count on the high side, since the model's tokenizer is unknown."""
    return max(len(_TOKEN.findall(text)), math.ceil(len(text.encode()) / 3))
