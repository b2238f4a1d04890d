"""Go's doc comments: those that stand right above a package, a declaration or a member of one."""

import re
from collections.abc import Iterator

from memory_pipeline.sources.readers import Entry
from memory_pipeline.sources.readers.doc_comments import DocComment, block_text, documented

# Strings and trailing comments are matched too, so that nothing in them is taken for a doc comment.
_TOKEN = re.compile(
    r"""^[ \t]*(?P<comment>//.*(?:\n[ \t]*//.*)*|/\*(?s:.*?)(?:\*/|\Z))
    | ^(?P<keyword>func|type|var|const|import)\b(?P<group>[ \t]*\()?
    | //.* | /\*(?s:.*?)(?:\*/|\Z) | `[^`]*` | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\]|\\.)'""",
    re.X | re.M,
)
_LINE = re.compile(r"^[ \t]*//(?!line |export |extern |[a-z0-9]+:[a-z0-9])(.*)", re.M)
_NEXT_LINE = re.compile(r"[ \t]*\n((?:\((?:[^()]|\([^()]*\))*+\)|[^\n]){1,400})")
_DECLARED = re.compile(
    r"(?:package|type|var|const|func(?: \((?:\w+ )?\*?(?P<receiver>\w+)[^)]*\))?)"
    r"(?!\w) ?(?P<name>\w*)"
)
_MEMBER = re.compile(r"(?:\t| {2,4})\*?(?P<name>\w+)")
_BODY = re.compile(r"\s(?:\{|=|//|\(\n).*", re.S)


def read_go(text: str, name: str) -> Iterator[Entry]:
    yield documented(_comments(text), name, "go")


def _comments(text: str) -> Iterator[DocComment]:
    has_members, line, counted = False, 1, 0
    for token in _TOKEN.finditer(text):
        if keyword := token["keyword"]:
            is_group = bool(token["group"]) and keyword in ("var", "const")
            has_members = keyword == "type" or is_group
        elif (comment := token["comment"]) and (below := _NEXT_LINE.match(text, token.end())):
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            if named := _DECLARED.match(below[1]) or (has_members and _MEMBER.match(below[1])):
                symbol = ".".join(filter(None, named.groups()))
                lines = (line, line + comment.count("\n"))
                yield DocComment(_words(comment), lines, symbol, _BODY.sub("", below[1]))


def _words(comment: str) -> str:
    if comment.startswith("/*"):
        return block_text(comment[2:-2])
    return "\n" + "\n".join(_LINE.findall(comment))
