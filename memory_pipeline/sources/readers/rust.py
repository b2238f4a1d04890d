"""Rust's doc comments: `///` and `/** */` before an item, `//!` and `/*! */` inside one."""

import re
from collections.abc import Iterator

from memory_pipeline.sources.readers import Entry
from memory_pipeline.sources.readers.doc_comments import DocComment, block_text, documented

# Strings and plain comments are matched too, so that nothing in them is taken for a doc comment.
_TOKEN = re.compile(
    r"""(?P<outer>///(?!/).*(?:\n(?:[ \t]*(?:\#\[.*\][ \t]*)?\n)*+[ \t]*///(?!/).*)*)
    | (?P<inner>//!.*(?:\n[ \t]*//!.*)*)
    | //.* | (?P<block>/\*)
    | \b[bc]?r(?P<fence>\#*)"(?s:.*?)(?:"(?P=fence)|\Z)
    | "(?s:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)'""",
    re.X,
)
_NESTING = re.compile(r"/\*|\*/")
_LINE = re.compile(r"^[ \t]*//[/!](.*)", re.M)
_DOC_BLOCK = re.compile(r"/\*(?:!|\*(?![*/]))")
_ITEM = re.compile(
    r"""(?:\s|//.*|\#\[(?:[^\[\]]|\[[^\[\]]*\])*+\])*+
    (?P<declaration>(?:\((?:[^()]|\([^()]*\))*+\)|\[[^\[\]]*\]|<[^<>{};]*>|[^{};,=]){0,400})""",
    re.X,
)
_NAMED = re.compile(
    r"\b(?:fn|struct|enum|union|trait|type|mod|static(?:\s+mut)?|macro_rules!"
    r"|const(?!\s+(?:fn|unsafe|async|extern)\b))\s+(?:r#)?(\w+)"
)
_MEMBER = re.compile(r"(?:pub(?:\(.*?\))?\s+)?(impl\b.*|\w*)")


def read_rust(text: str, name: str) -> Iterator[Entry]:
    yield documented(_comments(text), name, "rust")


def _comments(text: str) -> Iterator[DocComment]:
    end, line = 0, 1
    while token := _TOKEN.search(text, end):
        first = line + text.count("\n", end, token.start())
        end = _block_end(text, token.start()) if token["block"] else token.end()
        comment = text[token.start() : end]
        line = first + comment.count("\n")
        if token["outer"] or token["inner"]:
            words = "\n" + "\n".join(_LINE.findall(comment))
        elif _DOC_BLOCK.match(comment):
            words = block_text(comment[3:].removesuffix("*/"))
        else:
            continue
        item = ("", "") if comment[2] == "!" else _item(text, end)
        yield DocComment(words, (first, line), *item)


def _block_end(text: str, start: int) -> int:
    depth = 0
    for mark in _NESTING.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)


def _item(text: str, start: int) -> tuple[str, str]:
    """The name and the declaration of what follows a comment."""
    item = _ITEM.match(text, start)
    declaration = re.sub(r"//.*", "", item["declaration"]) if item else ""
    named = _MEMBER.match(declaration)
    if not declaration.startswith("impl"):
        named = _NAMED.search(declaration) or named
    return (named[1].strip() if named else "", declaration)
