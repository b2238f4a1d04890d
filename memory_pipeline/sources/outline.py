"""The structure of a text: its sections, and the blocks in each."""

import re
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, islice
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote
from markdown_it.token import Token

MAX_HEADING = 500
"""How many characters of a heading go into heading paths."""

_MOST_LAZY_LINES = 8
_VERBATIM = {"fence", "code_block", "table_open"}
_PARAGRAPH = re.compile(r"(?:^.*\S.*\n?)+", re.M)


@dataclass
class Block:
    """A block that starts at a character offset and runs to the start of the next."""

    start: int
    verbatim: bool = False
    children: list["Block"] = field(default_factory=list)


@dataclass
class Section:
    """The text under one heading, up to the next heading of any depth."""

    start: int
    end: int
    headings: tuple[str, ...] = ()
    depth: int = 0
    blocks: list[Block] = field(default_factory=list)
    heading_end: int = 0
    atx_heading: str = ""
    """An underlined heading in its `#` form, so that both spellings give the same chunks."""


def plain_sections(text: str) -> list[Section]:
    """Plain text is one section of paragraphs."""
    blocks = [Block(paragraph.start()) for paragraph in _PARAGRAPH.finditer(text)]
    return [Section(0, len(text), blocks=blocks)]


def markdown_sections(text: str) -> list[Section]:
    """Sections by CommonMark's headings. One inside a quote or a list belongs to that block."""
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    references: dict[str, Any] = {}
    tokens = _block_parser().parse(text, references)
    sections = [Section(0, len(text))]
    open_headings: list[tuple[int, str]] = []
    siblings = [sections[0].blocks]
    for number, token in enumerate(tokens):
        if token.map is None or token.type == "inline" or token.level >= len(siblings):
            continue
        start, end = (min(line_starts[line], len(text)) for line in token.map)
        if token.type == "heading_open" and token.level == 0:
            depth, source = int(token.tag[1]), tokens[number + 1].content
            open_headings = [heading for heading in open_headings if heading[0] < depth]
            open_headings.append((depth, _plain_text(source, references)))
            path = tuple(name for _, name in open_headings)
            underlined = not token.markup.startswith("#")
            atx = f"{'#' * depth} {' '.join(source.split())}" if underlined else ""
            end = start + len(text[start:end].rstrip())
            sections[-1].end = start
            sections.append(Section(start, len(text), path, depth, [], end, atx))
            siblings = [sections[-1].blocks]
        block = Block(start, token.type in _VERBATIM)
        siblings[token.level].append(block)
        siblings[token.level + 1 :] = [block.children]
    return sections


def code_lines(text: str) -> set[int]:
    """The lines of a Markdown text's code blocks, counted from 0."""
    blocks = (t.map for t in _block_parser().parse(text) if t.type in ("fence", "code_block"))
    return {line for lines in blocks if lines for line in range(*lines)}


@cache
def _block_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("table").disable("inline")
    parser.block.ruler.at(
        "blockquote", _quote, {"alt": ["paragraph", "reference", "blockquote", "list"]}
    )
    return parser


def _quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Unchecked, the parser looks ahead from each quote past any number of lines without a `>`."""
    is_quote = blockquote(state, start, end, True)
    if silent or not is_quote:
        return is_quote
    lazy = (
        line
        for line in range(start, end)
        if not state.src.startswith(">", state.bMarks[line] + state.tShift[line])
    )
    return blockquote(state, start, next(islice(lazy, _MOST_LAZY_LINES, None), end), False)


@cache
def _inline_parser() -> MarkdownIt:
    return MarkdownIt("commonmark")


def _plain_text(source: str, references: dict[str, Any]) -> str:
    return " ".join(_words(_inline_parser().parseInline(source[:MAX_HEADING], references)).split())


def _words(tokens: list[Token]) -> str:
    pieces = []
    for token in tokens:
        if token.children is not None:
            pieces.append(_words(token.children))
        elif token.type in ("softbreak", "hardbreak"):
            pieces.append(" ")
        elif token.type != "html_inline":
            pieces.append(token.content)
    return "".join(pieces)
