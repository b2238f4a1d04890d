"""Cut a text into chunks: at headings, then between blocks, then inside a block that is too big."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from memory_pipeline.domain.knowledge import TITLE_SEPARATOR, passage
from memory_pipeline.sources.outline import (
    MAX_HEADING,
    Block,
    Section,
    markdown_sections,
    plain_sections,
)

_SENTENCES = re.compile(r"[.!?][\"')\]]?\s+|[\u3002\uff01\uff1f]")
_LINES = re.compile(r"\n")
_WORDS = re.compile(r"\s+")
_TOKEN_GUESS = re.compile(r"[a-z]{1,3}|[0-9]{1,2}|\S")
_SMALLEST_PART = 10
"""A run without spaces is cut in steps of this many characters, which fit any chunk."""

Fits = Callable[[int, int], bool]


@dataclass(frozen=True)
class Limits:
    """How large a chunk may be. `tokens` covers the chunk and the title embedded with it."""

    characters: int
    tokens: int
    count_tokens: Callable[[str], int]

    def allow(self, title: str, text: str) -> bool:
        if len(text) > self.characters:
            return False
        embedded = passage(title, text)
        if len(embedded.encode()) < self.tokens or self.count_tokens(embedded) <= self.tokens:
            return True
        # A very long title must not squeeze the text down to nothing.
        return len(text.encode()) <= self.tokens // 4


@dataclass(frozen=True)
class Piece:
    """A chunk's text and where it stands. Lines count from 1 and include both ends."""

    text: str
    headings: tuple[str, ...]
    lines: tuple[int, int]


def estimate_tokens(text: str) -> int:
    """A generous guess, for when the model's tokenizer is out of reach."""
    return len(_TOKEN_GUESS.findall(text))


def chunk(
    text: str, limits: Limits, *, title: str = "", name: str = "", markdown: bool = True
) -> list[Piece]:
    """A text's chunks. `title` leads every heading path; `name` stands in for an empty one."""
    sections = markdown_sections(text) if markdown else plain_sections(text)
    line_ends = [line_end.start() for line_end in _LINES.finditer(text)]
    pieces = []
    for section, following in zip(sections, [*sections[1:], None], strict=True):
        headings = heading_path(title, section.headings) or heading_path(name, ())
        spans = list(_spans(text, section, TITLE_SEPARATOR.join(headings), limits))
        has_more = len(spans) > 1 or (following is not None and following.depth > section.depth)
        if has_more and spans and _is_only_heading(section, *spans[0]):
            del spans[0]  # It still shows in the heading path of the chunks below it.
        for start, end in spans:
            lines = (bisect_left(line_ends, start) + 1, bisect_left(line_ends, end - 1) + 1)
            pieces.append(Piece(_excerpt(text, section, start, end), headings, lines))
    return pieces


def heading_path(title: str, headings: Sequence[str]) -> tuple[str, ...]:
    """The title and the headings, without a title that the first heading repeats."""
    path = tuple(filter(None, headings))
    if not title or (path and _letters(path[0]) == _letters(title)):
        return path
    return (title, *path)


@lru_cache(maxsize=4)  # A note's title comes again for each section.
def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _is_only_heading(section: Section, start: int, end: int) -> bool:
    return end == section.heading_end and end - start <= MAX_HEADING


def _spans(text: str, section: Section, title: str, limits: Limits) -> Iterator[tuple[int, int]]:
    """Fill each chunk with as many of the section's indivisible parts as fit."""

    def fits(start: int, end: int) -> bool:
        start, end = _trim(text, start, end)
        return end <= start or limits.allow(title, _excerpt(text, section, start, end))

    start = section.start
    ends = list(_block_ends(text, Block(start, children=section.blocks), start, section.end, fits))
    first = 0
    while first < len(ends):
        reach = bisect_right(ends, _trim(text, start, ends[first])[0] + limits.characters + 2)
        too_far = bisect_left(ends, True, first + 1, reach, key=lambda end: not fits(start, end))
        first = max(too_far, first + 1)
        span = _trim(text, start, ends[first - 1])
        if span[0] < span[1]:
            yield span
        start = ends[first - 1]


def _block_ends(text: str, block: Block, start: int, end: int, fits: Fits) -> Iterator[int]:
    """The ends of a block's parts: the block is one part if it fits, and divided if not."""
    if fits(start, end):
        yield end
    elif block.children and not block.verbatim:
        edges = [start, *(child.start for child in block.children[1:]), end]
        for child, (left, right) in zip(block.children, pairwise(edges), strict=True):
            yield from _block_ends(text, child, left, right, fits)
    else:
        seams = (_LINES, _WORDS) if block.verbatim else (_SENTENCES, _LINES, _WORDS)
        yield from _seam_ends(text, seams, start, end, fits)


def _seam_ends(
    text: str, seams: Sequence[re.Pattern[str]], start: int, end: int, fits: Fits
) -> Iterator[int]:
    if not seams:
        yield from (*range(start + _SMALLEST_PART, end, _SMALLEST_PART), end)
        return
    edges = [start, *(seam.end() for seam in seams[0].finditer(text, start, end)), end]
    for left, right in pairwise(edges):
        if fits(left, right):
            yield right
        else:
            yield from _seam_ends(text, seams[1:], left, right, fits)


def _trim(text: str, start: int, end: int) -> tuple[int, int]:
    """Drop the white space around a span, but not its first line's indentation."""
    span = text[start:end]
    blank = len(span) - len(span.lstrip())
    return start + span.rfind("\n", 0, blank) + 1, start + len(span.rstrip())


def _excerpt(text: str, section: Section, start: int, end: int) -> str:
    if section.atx_heading and start == section.start and end >= section.heading_end:
        return section.atx_heading + text[section.heading_end : end]
    return text[start:end]
