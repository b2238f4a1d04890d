"""The types behind failure signatures: rules for reading a tool's output, and root causes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

RuleTables = dict[str, dict[str, tuple[str, ...]]]
"""A project's own rules in their stored form: for each tool, the other fields of its `Rule`."""


class Rule(NamedTuple):
    """How to read one tool's output. `noise`, `cause` and `volatile` are per-line regexes."""

    tool: str
    commands: tuple[str, ...] = ()
    """Other program names for this tool."""
    marks: tuple[str, ...] = ()
    """Strings that identify this tool's output. With none, the patterns apply to all output."""
    noise: tuple[str, ...] = ()
    """Lines that are never the cause."""
    cause: tuple[str, ...] = ()
    """Lines that are a cause, whatever they look like."""
    volatile: tuple[str, ...] = ()
    """Parts of a message to remove before hashing: the first group, or else the whole match."""


class Cause(NamedTuple):
    """One root error in an output. A `vague` cause says too little to allow an exact match."""

    key: str
    family: str
    summary: str
    vague: bool


def rules_from_tables(tables: Mapping[str, Mapping[str, Sequence[str]]]) -> tuple[Rule, ...]:
    return tuple(
        Rule(tool, **{key: tuple(values) for key, values in table.items()})
        for tool, table in tables.items()
    )
