"""Change the values of a TOML text, without touching the lines that hold other values.

`tomlkit` writes each statement but not the file: it takes the comments above a table to belong to
the table before, and drops them with it.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import tomlkit

Path = tuple[str, ...]


class _Statement(NamedTuple):
    text: str
    kind: Literal["header", "value", "comment"]
    """A blank line counts as a comment."""
    table: Path
    key: Path = ()


def edit_toml(text: str, wanted: Mapping[str, Any], newline: str) -> str:
    """Return `text` edited to hold `wanted`. New tables go at the end."""
    is_unended = bool(text) and not text.endswith("\n")
    statements = list(_statements(text + newline if is_unended else text))
    statements = _updated(statements, tomllib.loads(text), wanted)
    remaining = tomllib.loads("".join(statement.text for statement in statements))
    for table, key, value in _missing((), remaining, wanted):
        _add(statements, table, key, value, newline)
    changed = "".join(statement.text for statement in statements)
    return changed.removesuffix("\n").removesuffix("\r") if is_unended else changed


def _statements(text: str) -> Iterator[_Statement]:
    """Split TOML into statements, each the shortest run of lines that parses by itself."""
    table: Path = ()
    lines = ""
    for line in re.findall(".*\n", text):
        lines += line
        try:
            parsed = tomllib.loads(lines)
        except tomllib.TOMLDecodeError:
            continue
        if lines.lstrip().startswith("["):
            table = _only_path(parsed)
            yield _Statement(lines, "header", table)
        else:
            yield _Statement(lines, "value" if parsed else "comment", table, _key(lines))
        lines = ""


def _key(statement: str) -> Path:
    for sign in re.finditer("=", statement):
        with suppress(tomllib.TOMLDecodeError):
            return _only_path(tomllib.loads(f"{statement[: sign.end()]} 0"))
    return ()


def _only_path(value: Any) -> Path:
    if not (isinstance(value, dict) and value):
        return ()
    [(key, inner)] = value.items()
    return (key, *_only_path(inner))


def _at(value: Any, path: Path) -> Any:
    """Return the value at a key path, or `None`. A list of tables is returned whole."""
    for key in path:
        if isinstance(value, list):
            break
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _updated(
    statements: list[_Statement], old: Mapping[str, Any], new: Mapping[str, Any]
) -> list[_Statement]:
    """Rewrite the statements whose values have changed, and drop those whose keys were removed."""
    filled = {statement.table for statement in statements if statement.kind == "value"}
    kept: list[_Statement] = []
    removed_first_header = False
    for statement in statements:
        path = (*statement.table, *statement.key)
        before, after = _at(old, path), _at(new, path)
        is_listed = isinstance(_at(old, statement.table), list)
        if statement.kind == "comment" or before == after:
            if kept or statement.text.strip() or not removed_first_header:
                kept.append(statement)
        elif statement.kind == "value":
            if after is not None and not is_listed:
                kept.append(statement._replace(text=_rewritten(statement, after)))
        elif not is_listed and (after is not None or statement.table not in filled):
            kept.append(statement)
        elif kept and not kept[-1].text.strip():
            kept.pop()
        else:
            removed_first_header = not kept
    return kept


def _rewritten(statement: _Statement, value: Any) -> str:
    document = parent = tomlkit.parse(statement.text)
    *tables, key = statement.key
    for table in tables:
        parent = parent[table]
    _assign(parent, key, value)
    return tomlkit.dumps(document)


def _assign(parent: MutableMapping[str, Any], key: str, value: Any) -> None:
    present = parent.get(key)
    if isinstance(present, MutableMapping) and isinstance(value, Mapping):
        for gone in present.keys() - value.keys():
            del present[gone]
        for name, entry in value.items():
            _assign(present, name, entry)
    elif present != value:
        parent[key] = _inline(value)


def _inline(value: Any) -> Any:
    holder = tomlkit.array()
    holder.append(value)
    return tomlkit.value(holder.as_string()[1:-1])


def _missing(
    table: Path, present: Mapping[str, Any], wanted: Mapping[str, Any]
) -> Iterator[tuple[Path, str, Any]]:
    for key, value in wanted.items():
        if key not in present:
            yield table, key, value
        elif isinstance(value, Mapping) and isinstance(present[key], Mapping):
            yield from _missing((*table, key), present[key], value)


def _add(statements: list[_Statement], table: Path, key: str, value: Any, newline: str) -> None:
    """Insert a new key: a scalar after the other values of its table, and a table at the end."""
    places = [
        (index + 1, statement.table)
        for index, statement in enumerate(statements)
        if statement.kind != "comment"
        and statement.table == table[: len(statement.table)]
        and table == (*statement.table, *statement.key[:-1])[: len(table)]
    ]
    if not isinstance(value, Mapping) and (places or not table):
        index, section = places[-1] if places else (0, ())
        path = (*table[len(section) :], key)
        line = f"{tomlkit.key(path).as_string()} = {_inline(value).as_string()}{newline}"
        statements.insert(index, _Statement(line, "value", section, path))
        return
    for name in reversed((*table, key)):
        value = {name: value}
    text = ("\n" if statements else "") + tomlkit.dumps(value)
    statements += _statements(text.replace("\n", newline))
