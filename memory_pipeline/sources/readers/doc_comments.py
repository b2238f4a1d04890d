"""Readers of source code: Python's docstrings, and Go's and Rust's doc comments."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from inspect import cleandoc
from typing import NamedTuple

from memory_pipeline.domain.records import TITLE_SEPARATOR
from memory_pipeline.sources.readers import ParsedEntry, TextPart, UnreadableError
from memory_pipeline.system.text import clean

_MAX_DECLARATION = 300


class DocComment(NamedTuple):
    text: str
    lines: tuple[int, int]
    symbol: str = ""
    declaration: str = ""


def _comments_entry(comments: Iterable[DocComment], name: str, language: str) -> ParsedEntry:
    """Make an entry with a part for each comment: its declaration, then its text."""
    parts = []
    for comment in comments:
        if text := cleandoc(comment.text).strip():
            declaration = " ".join(comment.declaration.split())
            if len(declaration) > _MAX_DECLARATION:
                # Cut between words, because redaction would miss half of a key.
                declaration = declaration[:_MAX_DECLARATION].rpartition(" ")[0] + " ..."
            title = TITLE_SEPARATOR.join(filter(None, [name, comment.symbol]))
            is_markdown = language == "rust"
            parts.append(
                TextPart(f"{declaration}\n{text}".lstrip(), title, is_markdown, comment.lines)
            )
    return ParsedEntry(parts, "L2", [language])


def _block_comment_text(comment: str) -> str:
    """Remove the margin of stars from the inside of a block comment."""
    first, *rest = comment.rstrip().split("\n")
    if all(line.lstrip().startswith("*") for line in rest if line.strip()):
        rest = [line.lstrip()[1:] for line in rest]
    return "\n".join([first, *rest])


_Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
_MAX_SYMBOL = 300


def read_python(text: str, name: str) -> Iterator[ParsedEntry]:
    """Read the docstrings of a module and of its classes, functions and attributes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            comments = list(_python_docstrings(ast.parse(text), ""))
    except SyntaxError as error:
        raise UnreadableError(f"is not valid Python at line {error.lineno}: {error.msg}") from error
    except (RecursionError, MemoryError) as error:
        raise UnreadableError("is nested too deep for Python's parser") from error
    except ValueError as error:
        raise UnreadableError("has a number that is too long") from error
    yield _comments_entry(sorted(comments, key=lambda comment: comment.lines), name, "python")


def _python_docstrings(node: ast.AST, scope: str) -> Iterator[DocComment]:
    """Yield the docstrings under a node, skipping function bodies, which are private."""
    if isinstance(node, _Definition):
        scope = f"{scope}.{node.name}".lstrip(".")[-_MAX_SYMBOL:]
        yield from _docstring(node.body[0], node, scope)
        if not isinstance(node, ast.ClassDef):
            return
    elif isinstance(node, ast.Module) and node.body:
        yield from _docstring(node.body[0], node.body[0], "")
    previous = None
    for child in ast.iter_child_nodes(node):
        match previous:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                yield from _docstring(child, previous, f"{scope}.{name}".lstrip("."))
        if not isinstance(child, ast.expr):
            yield from _python_docstrings(child, scope)
        previous = child


def _docstring(node: ast.AST, owner: ast.stmt, symbol: str) -> Iterator[DocComment]:
    match node:
        case ast.Expr(ast.Constant(str(text))):
            lines = (owner.lineno, node.end_lineno or node.lineno)
            yield DocComment(clean(text), lines, symbol, _python_declaration(owner, symbol))


def _python_declaration(node: ast.stmt, symbol: str) -> str:
    match node:
        case ast.ClassDef(bases=bases):
            return f"class {symbol}({', '.join(map(ast.unparse, bases))})".removesuffix("()")
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            keyword = "def" if isinstance(node, ast.FunctionDef) else "async def"
            returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
            return f"{keyword} {symbol}({_python_parameters(node.args)}){returns}"
        case ast.AnnAssign(annotation=annotation):
            return f"{symbol}: {ast.unparse(annotation)}"
    return symbol


def _python_parameters(arguments: ast.arguments) -> str:
    """Format parameters without the strings in their defaults, which may be passwords."""
    for default in filter(None, [*arguments.defaults, *arguments.kw_defaults]):
        for node in ast.walk(default):
            match node:
                case ast.Constant(str() | bytes() as value) if value:
                    node.value = ...
    return ast.unparse(arguments)


# Strings and trailing comments are matched too, so that nothing in them is taken for a doc comment.
_GO_TOKEN = re.compile(
    r"""^[ \t]*(?P<comment>//.*(?:\n[ \t]*//.*)*|/\*(?s:.*?)(?:\*/|\Z))
    | ^(?P<keyword>func|type|var|const|import)\b(?P<group>[ \t]*\()?
    | //.* | /\*(?s:.*?)(?:\*/|\Z) | `[^`]*` | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\]|\\.)'""",
    re.X | re.M,
)
_GO_COMMENT_LINE = re.compile(r"^[ \t]*//(?!line |export |extern |[a-z0-9]+:[a-z0-9])(.*)", re.M)
_GO_NEXT_LINE = re.compile(r"[ \t]*\n((?:\((?:[^()]|\([^()]*\))*+\)|[^\n]){1,400})")
_GO_DECLARATION = re.compile(
    r"(?:package|type|var|const|func(?: \((?:\w+ )?\*?(?P<receiver>\w+)[^)]*\))?)"
    r"(?!\w) ?(?P<name>\w*)"
)
_GO_MEMBER = re.compile(r"(?:\t| {2,4})\*?(?P<name>\w+)")
_GO_BODY = re.compile(r"\s(?:\{|=|//|\(\n).*", re.S)


def read_go(text: str, name: str) -> Iterator[ParsedEntry]:
    """Read the comments directly above a package, a declaration or a member of one."""
    yield _comments_entry(_go_comments(text), name, "go")


def _go_comments(text: str) -> Iterator[DocComment]:
    has_members, line, counted = False, 1, 0
    for token in _GO_TOKEN.finditer(text):
        if keyword := token["keyword"]:
            is_group = bool(token["group"]) and keyword in ("var", "const")
            has_members = keyword == "type" or is_group
        elif (comment := token["comment"]) and (below := _GO_NEXT_LINE.match(text, token.end())):
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            if named := _GO_DECLARATION.match(below[1]) or (
                has_members and _GO_MEMBER.match(below[1])
            ):
                symbol = ".".join(filter(None, named.groups()))
                lines = (line, line + comment.count("\n"))
                yield DocComment(
                    _go_comment_text(comment), lines, symbol, _GO_BODY.sub("", below[1])
                )


def _go_comment_text(comment: str) -> str:
    if comment.startswith("/*"):
        return _block_comment_text(comment[2:-2])
    return "\n" + "\n".join(_GO_COMMENT_LINE.findall(comment))


# Strings and plain comments are matched too, so that nothing in them is taken for a doc comment.
_RUST_TOKEN = re.compile(
    r"""(?P<outer>///(?!/).*(?:\n(?:[ \t]*(?:\#\[.*\][ \t]*)?\n)*+[ \t]*///(?!/).*)*)
    | (?P<inner>//!.*(?:\n[ \t]*//!.*)*)
    | //.* | (?P<block>/\*)
    | \b[bc]?r(?P<fence>\#*)"(?s:.*?)(?:"(?P=fence)|\Z)
    | "(?s:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)'""",
    re.X,
)
_RUST_BLOCK_MARK = re.compile(r"/\*|\*/")
_RUST_COMMENT_LINE = re.compile(r"^[ \t]*//[/!](.*)", re.M)
_RUST_DOC_BLOCK = re.compile(r"/\*(?:!|\*(?![*/]))")
_RUST_ITEM = re.compile(
    r"""(?:\s|//.*|\#\[(?:[^\[\]]|\[[^\[\]]*\])*+\])*+
    (?P<declaration>(?:\((?:[^()]|\([^()]*\))*+\)|\[[^\[\]]*\]|<[^<>{};]*>|[^{};,=]){0,400})""",
    re.X,
)
_RUST_NAME = re.compile(
    r"\b(?:fn|struct|enum|union|trait|type|mod|static(?:\s+mut)?|macro_rules!"
    r"|const(?!\s+(?:fn|unsafe|async|extern)\b))\s+(?:r#)?(\w+)"
)
_RUST_MEMBER = re.compile(r"(?:pub(?:\(.*?\))?\s+)?(impl\b.*|\w*)")


def read_rust(text: str, name: str) -> Iterator[ParsedEntry]:
    """Read `///` and `/** */` comments before an item, and `//!` and `/*! */` inside one."""
    yield _comments_entry(_rust_comments(text), name, "rust")


def _rust_comments(text: str) -> Iterator[DocComment]:
    end, line = 0, 1
    while token := _RUST_TOKEN.search(text, end):
        first = line + text.count("\n", end, token.start())
        end = _rust_block_end(text, token.start()) if token["block"] else token.end()
        comment = text[token.start() : end]
        line = first + comment.count("\n")
        if token["outer"] or token["inner"]:
            words = "\n" + "\n".join(_RUST_COMMENT_LINE.findall(comment))
        elif _RUST_DOC_BLOCK.match(comment):
            words = _block_comment_text(comment[3:].removesuffix("*/"))
        else:
            continue
        item = ("", "") if comment[2] == "!" else _rust_item(text, end)
        yield DocComment(words, (first, line), *item)


def _rust_block_end(text: str, start: int) -> int:
    depth = 0
    for mark in _RUST_BLOCK_MARK.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)


def _rust_item(text: str, start: int) -> tuple[str, str]:
    """Return the name and the declaration of the item that follows a comment."""
    item = _RUST_ITEM.match(text, start)
    declaration = re.sub(r"//.*", "", item["declaration"]) if item else ""
    named = _RUST_MEMBER.match(declaration)
    if not declaration.startswith("impl"):
        named = _RUST_NAME.search(declaration) or named
    return (named[1].strip() if named else "", declaration)
