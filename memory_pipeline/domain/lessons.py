"""Lessons, and how far their outcomes let them be trusted.

A lesson stores the output that it was learned from, never its signature or its kind: those are
derived.
"""

from typing import Literal, get_args

from msgspec import Struct

from memory_pipeline.domain.records import ID_LENGTH, sha256
from memory_pipeline.domain.signature_rules import Cause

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


Kind = Literal["correction", "remedy", "technique", "work"]
KINDS: tuple[Kind, ...] = get_args(Kind)
ADVICE = tuple(kind for kind in KINDS if kind != "work")

"""A lesson is proven while its confidence is above this."""

LESSON = "lesson:"
"""Starts the key and the source of the document that makes a lesson searchable."""
SUMMARY = "lessons:"
"""Starts the key and the source of a tool's summary."""


class Lesson(Struct, frozen=True, omit_defaults=True):
    id: str
    evidence: str
    fix: str
    tool: str | None = None
    remaining: str = ""
    """The output after the fix, if other errors were left. The lesson is not about those."""
    commands: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    diff: str = ""
    dead_ends: tuple[str, ...] = ()
    command: str = ""
    """What failed, and passed in the end. A lesson that was taught has none."""
    runs: tuple[str, ...] = ()
    """The ids of the captured runs before and after the fix."""
    author: str = ""
    correction: Correction | None = None
    time: float = 0
    """When the fix was seen to work."""
    checkout: str = ""
    needs: tuple[str, ...] = ()
    """The files of that checkout that the fix runs or reads."""
    own_names: tuple[str, ...] = ()
    """The words of its error and its edits that name a Python module of that checkout."""
    is_from_agent: bool = False
    """Whether an agent taught it. Its words then have no more weight than what was observed."""

    @property
    def is_observed(self) -> bool:
        """Whether its fix is what was seen, and not somebody's words."""
        return bool(self.runs) and self.id == lesson_id(*self.runs)

    @property
    def is_from_person(self) -> bool:
        return not (self.is_observed or self.is_from_agent)


class Outcome(Struct, frozen=True):
    """What came of applying a lesson's fix."""

    lesson: str
    worked: bool
    run: str
    command: str
    time: float = 0


class Sighting(Struct, frozen=True, omit_defaults=True):
    """A conversation has met a lesson's error or, if `passed`, has seen its wrong form pass."""

    lesson: str
    run: str
    conversation: str
    time: float
    passed: bool = False
    elsewhere: str = ""
    """For a pass in another project than the lesson's, the hash of that project's name."""


class Grading(Struct, frozen=True, omit_defaults=True):
    """What a lesson amounts to. Like its causes, this is derived from its evidence."""

    kind: Kind
    fix: str
    """Without the bystanders."""
    commands: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    diff: str = ""
    correction: Correction | None = None
    harm: str = ""
    """Why it must not be advised, as in "skips a test"."""
    portable_fix: str = ""
    """The fix as other projects get it, if it is about a tool, a library or the machine."""
    is_machine_wide: bool = False
    """Whether its wrong form would fail in any project."""


LessonAnalysis = tuple[tuple[Cause, ...], Grading]
"""All that is derived from a lesson's evidence."""


def lesson_id(*parts: str) -> str:
    return sha256("\0".join([LESSON, *parts]))[:ID_LENGTH]
