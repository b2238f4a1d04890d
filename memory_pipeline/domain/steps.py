"""The parts of a command line."""

from typing import Literal, NamedTuple

Role = Literal["look", "check", "ledger", "build", "change"]
"""What a command may do to the outcome of another: `ledger` is git's own bookkeeping."""


class CommandStep(NamedTuple):
    """One program of a command line."""

    text: str
    role: Role
