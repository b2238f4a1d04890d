"""The events of the `capture` stream (commands run). Names and fields are a stored format."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from memory_pipeline.domain.codec import Codec
from memory_pipeline.domain.lessons import Correction

CommandRole = Literal["look", "check", "ledger", "build", "change"]
"""How a command may affect another's outcome. `look` only reads; `ledger` is git bookkeeping."""


class CommandStep(NamedTuple):
    """One simple command of a command line, with its role."""

    text: str
    role: CommandRole


KEPT_LENGTH = 1000
"""The most characters of a command line that are stored."""

Verdict = Literal["failed", "passed", "repeated", "unclear"]
"""A run's result. If a pipe hid the exit status, `repeated` means that the output shows an
unresolved failure again. `unclear` means other bad-looking output, or an interrupted run."""


class Hunk(Struct, frozen=True, omit_defaults=True):
    """One redacted change to a file, without lines if the file is binary or must not be stored."""

    path: str
    action: Literal["edit", "create", "delete", "chmod"]
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    line: int = 0
    """The first line's number: 0 if the hunk is not shown in a diff, and -1 if it is unknown."""


class Corrected(Struct, frozen=True):
    """A link from a run to the unresolved failure whose command it corrects."""

    pairing: str
    correction: Correction
    text: str
    """The changed part of the command line."""


class CommandRun(Struct, frozen=True, omit_defaults=True):
    """One execution of a command line, with its result and the edits that preceded it."""

    id: str
    time: float
    command: str
    exit: int
    verdict: Verdict
    checkout: str
    pairing: str
    """A hash shared by the runs of one normalized command in one part of a checkout."""
    program: str
    """The main program, with its subcommand if it has one."""
    steps: tuple[CommandStep, ...] = ()
    """The line's other simple commands, followed by its main one."""
    options: tuple[str, ...] = ()
    """Variables and flags that may fix a failure without making this a different command."""
    launcher: str = ""
    tool: str | None = None
    evidence: str = ""
    keys: tuple[str, ...] = ()
    """The root-cause keys at the time of capture. They only pair runs within one day."""
    summary: str = ""
    tree: str = ""
    """The blob that holds the checkout's files after the run."""
    edits: tuple[Hunk, ...] = ()
    """The edits since the last run with the same `pairing`."""
    is_elsewhere: bool = False
    """Whether the checkout has moved to another line of git history since that last run."""
    output_file: str = ""
    actor: str = ""
    """The agent that reported the run, if any, as `conversation/name`."""
    cwd: str = ""
    place: int = 0
    """The index of the main command among the line's simple commands."""
    is_refused: bool = False
    """Whether the main command could not start, or rejected its arguments."""
    words: tuple[str, ...] = ()
    """The main command of a failed run, normalised."""
    covers: tuple[str, ...] = ()
    """The pairings of the other unresolved failures that this passing run shows to be fixed."""
    corrects: tuple[Corrected, ...] = ()

    def shows(self, keys: Iterable[str]) -> bool:
        """Return whether the run's output has all of these root-cause keys."""
        return set(keys) <= set(self.keys)


class Offer(Struct, frozen=True):
    """The candidate fixes for one set of root causes, best first, as (project, lesson id)."""

    keys: tuple[str, ...]
    lessons: tuple[tuple[str, str], ...]


class CommandRan(Struct, frozen=True):
    run: CommandRun


class FilesEdited(Struct, frozen=True):
    """An agent reported editing files. The paths are absolute."""

    actor: str
    edits: tuple[Hunk, ...]


class FixShown(Struct, frozen=True):
    """Known fixes were shown for a failed command."""

    pairing: str
    offer: Offer


class BriefGiven(Struct, frozen=True):
    """These lessons were shown in a brief at the start of a conversation."""

    time: float
    lessons: tuple[tuple[str, str], ...]


class CommandHeld(Struct, frozen=True):
    """A command was blocked before it ran, and its correction was shown instead."""

    time: float
    actor: str
    offer: Offer


class FixApplied(Struct, frozen=True):
    """A fix that was shown has been applied, and its outcome counted."""

    time: float
    lesson: str
    worked: bool
    was_credited: bool = False
    """Whether this event retracts a success that was counted for the same run."""


class Settled(Struct, frozen=True):
    """These fixed failures and fix trials have been processed, and are no longer pending."""

    ids: tuple[str, ...]


class Explained(Struct, frozen=True):
    """The user has taught the fix for this failed run."""

    id: str


CaptureEvent = (
    CommandRan
    | FilesEdited
    | FixShown
    | BriefGiven
    | CommandHeld
    | FixApplied
    | Settled
    | Explained
)

decode_capture = Codec[CaptureEvent](CaptureEvent).parse
