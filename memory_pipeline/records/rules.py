"""What is known about one tool's output. A project's own rules are stored in this form."""

from msgspec import Struct


class Rule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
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
