"""What the readers of source code share."""

from collections.abc import Iterable
from inspect import cleandoc
from typing import NamedTuple

from memory_pipeline.domain.knowledge import TITLE_SEPARATOR
from memory_pipeline.sources.readers import Entry, Part

_MAX_DECLARATION = 300


class DocComment(NamedTuple):
    text: str
    lines: tuple[int, int]
    symbol: str = ""
    declaration: str = ""


def documented(comments: Iterable[DocComment], name: str, language: str) -> Entry:
    """Each comment follows its declaration, under the names of its file and its symbol."""
    parts = []
    for comment in comments:
        if text := cleandoc(comment.text).strip():
            declaration = " ".join(comment.declaration.split())
            if (
                len(declaration) > _MAX_DECLARATION
            ):  # Cut between words: half a key is not redacted.
                declaration = declaration[:_MAX_DECLARATION].rpartition(" ")[0] + " ..."
            title = TITLE_SEPARATOR.join(filter(None, [name, comment.symbol]))
            is_markdown = language == "rust"
            parts.append(Part(f"{declaration}\n{text}".lstrip(), title, is_markdown, comment.lines))
    return Entry(parts, "L2", [language])


def block_text(comment: str) -> str:
    """What stands between a block comment's marks, without a margin of stars."""
    first, *rest = comment.rstrip().split("\n")
    if all(line.lstrip().startswith("*") for line in rest if line.strip()):
        rest = [line.lstrip()[1:] for line in rest]
    return "\n".join([first, *rest])
