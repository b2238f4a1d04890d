"""A correction: the difference between a command that failed and a form of it that passed.

Its fields are a stored format.
"""

from msgspec import Struct

ANY = "…"
"""Stands for an argument that may have any value."""


class Correction(Struct, frozen=True, omit_defaults=True):
    """The arguments that it does not name are left open."""

    head: tuple[str, ...]
    """The words that the wrong form starts with."""
    new_head: tuple[str, ...]
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    place: int = 0
    """Before which word of the head, or after all of it, an addition goes. 0 is the line's end."""
    kept: tuple[str, ...] = ()
    """Arguments without which the wrong form may well be right."""
    setup: tuple[str, ...] = ()
    """What goes in front: variables, and commands such as `export` and `source`."""
    folder: str = ""
    """Where the wrong form failed, if that matters: relative to the checkout, if it is within."""
    new_folder: str = ""
    unquoted: str = ""
    """A character that the shell acts on unless its argument is quoted."""
    mangled: str = ""
    """An operator that reaches the program with a backslash before it."""
    needs_absolute_path: bool = False
    """Whether a relative path failed, as the shell had kept its folder from an earlier command."""
    fails_through_pipes: bool = False
    """Whether the wrong form was seen to fail a line, although it was not last in its pipeline."""
    is_explained: bool = False
    """Whether the error itself points to what was changed."""

    @property
    def is_addition(self) -> bool:
        return bool(self.added) and not self.removed and self.head == self.new_head

    @property
    def locates_program(self) -> bool:
        """Whether it says where a program is that the shell could not find."""
        has_path = any(text.removeprefix("export ").startswith("PATH=") for text in self.setup)
        is_by_path = "".join(self.new_head[:1]).endswith(f"/{self.head[0]}")
        return self.is_explained and len(self.head) == 1 and (has_path or is_by_path)
