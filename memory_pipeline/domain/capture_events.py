"""The events of the `capture` stream. Their type names and fields are a stored format."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from memory_pipeline.domain.codec import Codec
from memory_pipeline.domain.lessons import Correction

CommandRole = Literal["look", "check", "ledger", "build", "change"]
"""What a command may do to the outcome of another: `ledger` is git's own bookkeeping."""


class CommandStep(NamedTuple):
    """One program of a command line."""

    text: str
    role: CommandRole


KEPT_LENGTH = 1000
"""How much of a command line is stored."""

Verdict = Literal["failed", "passed", "repeated", "unclear"]
"""Where a pipe hid a run's status, it is `repeated` if it shows an open failure again. It is
`unclear` if its output looks bad in another way, or if it was interrupted."""


class Hunk(Struct, frozen=True, omit_defaults=True):
    """One redacted change to a file. It has no lines if they are not text, or not to be kept."""

    path: str
    action: Literal["edit", "create", "delete", "chmod"]
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    line: int = 0
    """Where it starts: 0 if it is not shown in a diff, and -1 if that is not known."""


class Corrected(Struct, frozen=True):
    """An open failure that a run is a changed form of."""

    pairing: str
    correction: Correction
    text: str
    """The changed part of the run's line."""


class CommandRun(Struct, frozen=True, omit_defaults=True):
    id: str
    time: float
    command: str
    exit: int
    verdict: Verdict
    checkout: str
    pairing: str
    """Equal for the runs of one normalised command in one part of a checkout."""
    program: str
    """The main program, with its subcommand if it has one."""
    steps: tuple[CommandStep, ...] = ()
    """The line's other programs, then its main one."""
    options: tuple[str, ...] = ()
    """Variables and flags that may cure a failure without making it another command."""
    launcher: str = ""
    tool: str | None = None
    evidence: str = ""
    keys: tuple[str, ...] = ()
    """The keys of its causes, when it was captured. They pair runs within a day, and no more."""
    summary: str = ""
    tree: str = ""
    """The blob that holds the checkout's files after the run."""
    edits: tuple[Hunk, ...] = ()
    """What was edited since the last run with this `pairing`."""
    is_elsewhere: bool = False
    """The checkout is on another line of history than at that run."""
    output_file: str = ""
    actor: str = ""
    """The agent that ran it, if it was reported by one: its conversation, a slash and its name."""
    cwd: str = ""
    place: int = 0
    """Where its main command is among the line's simple commands."""
    is_refused: bool = False
    """Whether that command could not start, or refused its arguments."""
    words: tuple[str, ...] = ()
    """The main command of a failed run, normalised."""
    covers: tuple[str, ...] = ()
    """The pairings of other open failures that its pass shows to be gone."""
    corrects: tuple[Corrected, ...] = ()

    def shows(self, keys: Iterable[str]) -> bool:
        return set(keys) <= set(self.keys)


class Offer(Struct, frozen=True):
    """Rival fixes for the same causes, best first, each as its project and its id."""

    keys: tuple[str, ...]
    lessons: tuple[tuple[str, str], ...]


class CommandRan(Struct, frozen=True):
    run: CommandRun


class FilesEdited(Struct, frozen=True):
    """An agent's own report. The paths are absolute."""

    actor: str
    edits: tuple[Hunk, ...]


class FixShown(Struct, frozen=True):
    pairing: str
    offer: Offer


class BriefGiven(Struct, frozen=True):
    time: float
    lessons: tuple[tuple[str, str], ...]


class CommandHeld(Struct, frozen=True):
    time: float
    actor: str
    offer: Offer


class FixApplied(Struct, frozen=True):
    """A fix that was shown has been applied, and its outcome counted."""

    time: float
    lesson: str
    worked: bool
    was_credited: bool = False
    """Whether this takes back a success that was counted for the same run."""


class Settled(Struct, frozen=True):
    """These lessons and outcomes have been written to the `learn` stream."""

    ids: tuple[str, ...]


class Explained(Struct, frozen=True):
    """The user has said what this failure needed."""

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
