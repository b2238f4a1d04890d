"""What is known about one tool's output, and what signing finds in an output.

These are tuples and not structs, because a hook has no time to load msgspec.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

RuleTables = dict[str, dict[str, tuple[str, ...]]]
"""A project's own rules as they are written and stored: by tool, the other fields of a rule."""


class Rule(NamedTuple):
    """`noise`, `cause` and `volatile` are regular expressions, searched for in each line."""

    tool: str
    commands: tuple[str, ...] = ()
    """Other programs that are this tool."""
    marks: tuple[str, ...] = ()
    """Texts that show an output to be this tool's. With none, the patterns apply to all output."""
    noise: tuple[str, ...] = ()
    """Lines that are never the cause."""
    cause: tuple[str, ...] = ()
    """Lines that are a cause, whatever they look like."""
    volatile: tuple[str, ...] = ()
    """Parts of a message that do not decide its fix: the first group, or else the match."""


class Cause(NamedTuple):
    """One root error of an output. A vague one says too little for an exact match."""

    key: str
    family: str
    summary: str
    vague: bool


def rules_from_tables(tables: Mapping[str, Mapping[str, Sequence[str]]]) -> tuple[Rule, ...]:
    return tuple(
        Rule(tool, **{key: tuple(values) for key, values in table.items()})
        for tool, table in tables.items()
    )
