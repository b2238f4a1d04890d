"""How a match is put to a person or an agent. Only an exact one is worded as the fix."""

from collections.abc import Iterable, Iterator

from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.signatures.cleaning import OWN_MARK


def advice(match: Match, *, brief: bool = False) -> Iterator[str]:
    if match.match == "exact":
        yield f"Known error: {match.summary}"
        yield from _labelled(f"Fix ({_record(match)}):", match.fix)
    else:
        kind = "An error of the same kind" if match.match == "family" else "A similar error"
        yield f"{kind}, which may have another cause: {match.summary}"
        yield f"Difference: {match.difference}"
        yield from _labelled(f"What helped there (by {match.author}):", match.fix)
    if not brief:
        yield from (f"  {line}" for line in match.diff.splitlines())
        for dead_end in match.dead_ends:
            yield from _labelled("Did not help:", dead_end)


def marked(lines: Iterable[str]) -> Iterator[str]:
    """Lines that may be mixed into a command's output, and must not be signed or learned there."""
    return (f"{OWN_MARK} {line}".rstrip() for line in lines)


def unmarked(text: str) -> str:
    """A text without the lines that came from memory."""
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith(OWN_MARK))


def _record(match: Match) -> str:
    counts = [
        f"{name} {count}x"
        for name, count in (("worked", match.worked), ("failed", match.failed))
        if count
    ]
    return ", ".join([f"confidence {match.confidence:.2f}", *counts, f"by {match.author}"])


def _labelled(label: str, text: str) -> Iterator[str]:
    first, *rest = text.splitlines() or [""]
    yield f"{label} {first}"
    yield from (f"  {line}" for line in rest)
