"""The sandbox that confines an agent's commands, and the port for each operating system's part."""

from pathlib import Path
from typing import NamedTuple, Protocol


class SandboxPolicy(NamedTuple):
    """The files and the network access that one sandboxed command is granted.

    Every path is absolute, and only its last component may be a symlink.
    """

    worktree: Path
    reads: list[Path]
    """Readable files and folders. A symlink among them can be followed, but grants no access."""
    writes: list[Path]
    stand_ins: dict[Path, Path]
    """For each hidden file, a harmless file to show in its place if the mechanism can."""
    temporary: Path
    network: bool


class Mechanism(Protocol):
    """An operating system's way to enforce a `SandboxPolicy`."""

    def wrapper(self, policy: SandboxPolicy, scratch: Path) -> list[str]:
        """Return the command-line prefix that runs a command under the policy."""

    def temporary(self, policy: SandboxPolicy) -> str:
        """Return the path of the temporary folder, as the sandboxed command sees it."""

    def describe(self) -> str:
        """Return the mechanism's name and its limitations, for `doctor` to print."""
