"""Python's docstrings: of the module, and of its classes, functions and attributes."""

import ast
import warnings
from collections.abc import Iterator

from memory_pipeline.sources.readers import Entry, UnreadableError
from memory_pipeline.sources.readers.doc_comments import DocComment, documented
from memory_pipeline.system.text import clean

_Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
_LONGEST_SYMBOL = 300


def read_python(text: str, name: str) -> Iterator[Entry]:
    try:
        with warnings.catch_warnings(action="ignore"):
            comments = list(_within(ast.parse(text), ""))
    except SyntaxError as error:
        raise UnreadableError(f"is not valid Python at line {error.lineno}: {error.msg}") from error
    except (RecursionError, MemoryError) as error:
        raise UnreadableError("is nested too deep for Python's parser") from error
    except ValueError as error:
        raise UnreadableError("has a number that is too long") from error
    yield documented(sorted(comments, key=lambda comment: comment.lines), name, "python")


def _within(node: ast.AST, scope: str) -> Iterator[DocComment]:
    """A function's body is passed over: what it defines cannot be used from outside."""
    if isinstance(node, _Definition):
        scope = f"{scope}.{node.name}".lstrip(".")[-_LONGEST_SYMBOL:]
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
            yield from _within(child, scope)
        previous = child


def _docstring(node: ast.AST, owner: ast.stmt, symbol: str) -> Iterator[DocComment]:
    match node:
        case ast.Expr(ast.Constant(str(text))):
            lines = (owner.lineno, node.end_lineno or node.lineno)
            yield DocComment(clean(text), lines, symbol, _declaration(owner, symbol))


def _declaration(node: ast.stmt, symbol: str) -> str:
    match node:
        case ast.ClassDef(bases=bases):
            return f"class {symbol}({', '.join(map(ast.unparse, bases))})".removesuffix("()")
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            keyword = "def" if isinstance(node, ast.FunctionDef) else "async def"
            returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
            return f"{keyword} {symbol}({_parameters(node.args)}){returns}"
        case ast.AnnAssign(annotation=annotation):
            return f"{symbol}: {ast.unparse(annotation)}"
    return symbol


def _parameters(arguments: ast.arguments) -> str:
    """Without the texts in their defaults, which may be passwords."""
    for default in filter(None, [*arguments.defaults, *arguments.kw_defaults]):
        for node in ast.walk(default):
            if (
                isinstance(node, ast.Constant)
                and isinstance(node.value, str | bytes)
                and node.value
            ):
                node.value = ...
    return ast.unparse(arguments)
