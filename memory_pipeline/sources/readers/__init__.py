"""One reader for each kind of source. A reader is pure: it takes a text, and gives its entries."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from memory_pipeline.domain.records import DEFAULT_LEVEL, Level


class UnreadableError(Exception):
    """Says why a file cannot be learned, in words that follow its path."""


class TextPart(NamedTuple):
    """A stretch of text that is chunked by itself."""

    text: str
    title: str = ""
    """Leads the heading path of its chunks."""
    markdown: bool = True
    lines: tuple[int, int] | None = None
    """Where it stands in the file, if it does not keep the file's lines."""


@dataclass(frozen=True)
class ParsedEntry:
    """What becomes one document. Nothing in it is redacted yet."""

    parts: Sequence[TextPart]
    level: Level = DEFAULT_LEVEL
    tags: Sequence[str] = ()
    meta: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    source: str = ""
    """In place of the file's name."""
    id: str | None = None
    """`None` for a whole file. In a file of many entries, what stays the same through an edit,
    or empty for an entry that is known by its content alone."""


class InvalidEntry(NamedTuple):
    """An entry that cannot be learned, in a file whose others can."""

    line: int
    reason: str


Reader = Callable[[str, str], Iterable[ParsedEntry | InvalidEntry]]
"""Takes a file's text and its name. Raises `UnreadableError` if none of it can be used."""
