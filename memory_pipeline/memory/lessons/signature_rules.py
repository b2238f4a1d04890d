"""A project's custom signature rules: read, validate and store them.

They are kept in the project's log, so that every client computes the same signatures.
"""

import os
import re
from collections.abc import Iterable, Mapping

import msgspec

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.domain.signature_rules import Rule, RuleTables, rules_from_tables
from memory_pipeline.memory.lessons.index_access import writing_lessons
from memory_pipeline.memory.lessons.regex_backtracking import first_slow_pattern
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import redact
from memory_pipeline.signatures.output_cleanup import LONGEST_LINE
from memory_pipeline.system.bounded_regex import BoundedPattern
from memory_pipeline.system.text import normalize_key, read_toml

_EMPTY_LINE_SECONDS = 0.5
_KEYS = Rule._fields[1:]


def own_rules(store: Store) -> list[Rule]:
    """Return a project's custom rules, without the built-in ones."""
    with store.reading() as index:
        return list(index.lessons.rules())


def set_rules(store: Store, tables: RuleTables) -> None:
    """Replace a project's custom rules, and recompute its lessons' signatures if they changed."""
    with writing_lessons(store) as index:
        if rules_from_tables(tables) != index.lessons.rules():
            store.commit(index, [e.RulesSet(tables)])


def read_rules(file: str | os.PathLike[str]) -> RuleTables:
    """Read and validate a TOML file of signature rules."""
    return parse_rules(read_toml(file), str(file))


def parse_rules(tables: Mapping[str, object], origin: str) -> RuleTables:
    """Validate one table of rules for each tool. `origin` names their source in error messages."""
    checked = {
        normalize_key(tool): _checked(table, f"[{tool}] of {origin}")
        for tool, table in tables.items()
    }
    patterns = [text for rule in rules_from_tables(checked) for text in _patterns(rule)]
    if slow := first_slow_pattern(patterns, LONGEST_LINE):
        raise InputError(
            f"{slow!r} in {origin} can take too long on a line that almost matches. "
            "Avoid a repetition within a repetition, or beside one that takes the same characters."
        )
    return checked


def as_tables(rules: Iterable[Rule]) -> RuleTables:
    """Convert rules to one table for each tool, as in a rules file."""
    return {
        rule.tool: {key: getattr(rule, key) for key in _KEYS if getattr(rule, key)}
        for rule in rules
    }


def _patterns(rule: Rule) -> tuple[str, ...]:
    return (*rule.noise, *rule.cause, *rule.volatile)


def _checked(table: object, place: str) -> dict[str, tuple[str, ...]]:
    if not isinstance(table, dict):
        raise InputError(
            f"{place} is not a table. Start each tool's rules with a line `[its-name]`."
        )
    for unknown in table.keys() - _KEYS:
        raise InputError(f"Unknown key {unknown!r} in {place}. {suggestion(unknown, _KEYS)}")
    lists = {key: [value] if isinstance(value, str) else value for key, value in table.items()}
    try:
        fields = msgspec.convert(lists, dict[str, tuple[str, ...]])
    except msgspec.ValidationError as error:
        raise InputError(f"Bad value in {place}: {error}.") from error
    rule = Rule("", **fields)
    for pattern in _patterns(rule):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise InputError(
                f"{pattern!r} in {place} is not a regular expression: {error}."
            ) from error
        if BoundedPattern(pattern, _EMPTY_LINE_SECONDS).search("") and pattern not in rule.volatile:
            raise InputError(f"{pattern!r} in {place} matches an empty line. Make it narrower.")
    if any(redact(mark).secrets for mark in rule.marks):
        raise InputError(f"A mark in {place} looks like a secret, and would never be seen.")
    return fields
