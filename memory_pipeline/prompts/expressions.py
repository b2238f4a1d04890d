"""Follow the names in a JavaScript expression through sample values, without running it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from memory_pipeline.errors import suggestion
from memory_pipeline.prompts.renderer import no_such_variable

Scope = Mapping[str, Any]
"""The key `*` says that there are more variables, whose names are not known."""

UNKNOWN = object()

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""")
_CHAIN = re.compile(r"(?<![\w$.])([A-Za-z_$][\w$]*(?:\.[A-Za-z_$][\w$]*)*)(\s*\()?")
_BUILT_IN = re.compile(r"true|false|null|undefined|[A-Z].*")


def value_of(expression: str, scope: Scope) -> Any:
    """The value of a plain chain of names, such as `item.text`. Of anything else, `UNKNOWN`."""
    value: Any = scope
    for name in expression.strip().split("."):
        value = value.get(name, UNKNOWN) if isinstance(value, Mapping) else UNKNOWN
    return value


def faults_of(expression: str, scope: Scope) -> Iterator[str]:
    code = _STRING.sub("''", expression)
    if "=>" in code or "function" in code:  # Its parameters may hide any variable.
        return
    for chain in _CHAIN.finditer(code):
        first, *rest = chain[1].split(".")
        if first in scope:
            yield from _missing(first, scope[first], rest[:-1] if chain[2] else rest)
        elif chain[1] == code.strip(" \n!") and not _BUILT_IN.fullmatch(first) and "*" not in scope:
            yield no_such_variable(first, scope)


def _missing(path: str, value: Any, names: list[str]) -> Iterator[str]:
    for name in names:
        if value is UNKNOWN or value is None or value == {}:
            return
        known = value if isinstance(value, dict) else {}
        known = {"length": 0} if isinstance(value, str | list) else known
        if name not in known:
            hint = suggestion(name, known) if known else ""
            yield f"{path} has no {name!r}, which would render as nothing. {hint}".rstrip()
            return
        path, value = f"{path}.{name}", known[name]
