"""Follow the names in a JavaScript expression through sample values, without running it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from memory_pipeline.domain.errors import suggestion
from memory_pipeline.prompts.renderer import no_such_variable

Scope = Mapping[str, Any]
"""The key `*` says that there are more variables, whose names are not known."""

UNKNOWN = object()

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""")
_CHAIN = re.compile(r"(?<![\w$.])([A-Za-z_$][\w$]*(?:\.[A-Za-z_$][\w$]*)*)(\s*\()?")
_BUILT_IN = re.compile(r"true|false|null|undefined|new|in|instanceof|process|[A-Z].*")
_ON_BLANKS = re.compile(r"\.(?:trim\w*\(|(?:split|includes|replace\w*|match)\([^)]*\\[nrts])")
_ITEM = "$item"


def value_of(expression: str, scope: Scope) -> Any:
    """The value of a plain chain of names, such as `item.text`. Of anything else, `UNKNOWN`."""
    value: Any = scope
    for name in _as_chains(expression).strip().split("."):
        value = _members(value).get(name, UNKNOWN)
    return value


def faults_of(expression: str, scope: Scope) -> Iterator[str]:
    if _ON_BLANKS.search(expression):
        yield "An expression cannot see the line breaks and tabs in a value. Insert it as it is."
    code = _as_chains(_STRING.sub("''", expression))
    if "=>" in code or "function" in code:  # Its parameters may hide any variable.
        return
    is_open = "*" in scope or "typeof" in code or "/" in code
    for chain in _CHAIN.finditer(code):
        first, *rest = chain[1].split(".")
        before, after = code[: chain.start()].rstrip(), code[chain.end() :]
        is_key = before.endswith(("{", ",")) and after.startswith(":")
        if first in scope and not is_key:
            yield from _missing(first, scope[first], rest[:-1] if chain[2] else rest)
        elif not (is_open or is_key or chain[2] or _BUILT_IN.fullmatch(first)):
            yield no_such_variable(first, scope)


def _as_chains(code: str) -> str:
    """A list's items are all like its first, and so is a part of it."""
    return re.sub(r"(?<=[\w$])\[\d+\]", f".{_ITEM}", re.sub(r"\.slice\([-\d, ]*\)", "", code))


def _members(value: Any) -> Mapping[str, Any]:
    if isinstance(value, str | list):
        return {"length": 0, _ITEM: value[0] if value else UNKNOWN}
    return value if isinstance(value, Mapping) else {}


def _missing(path: str, value: Any, names: list[str]) -> Iterator[str]:
    for name in names:
        if value is UNKNOWN or value is None or value == {}:
            return
        known = _members(value)
        if name not in known:
            hint = suggestion(name, known.keys() - {_ITEM}) if known else ""
            yield f"{path} has no {name!r}, which would render as nothing. {hint}".rstrip()
            return
        path, value = f"{path}.{name}".replace(f".{_ITEM}", "[0]"), known[name]
