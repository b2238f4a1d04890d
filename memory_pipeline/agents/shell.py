"""Run a command in a worktree: confined, with a deadline, and watched by memory."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import IO, NamedTuple

from memory_pipeline.agents.recall import Recall
from memory_pipeline.agents.sandbox.environment import scrubbed_environment
from memory_pipeline.agents.sandbox.sandbox import Sandbox
from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.memory.lessons.formatting import format_match, mark_lines
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.redaction.environment_secrets import known_secrets, masked_sink
from memory_pipeline.signatures.condenser import Condenser
from memory_pipeline.system.processes import WORKTREE_VARIABLE, Deadline, run_until

SaveBlob = Callable[[str, IO[bytes]], str]
"""Stores a blob of some kind, and gives its reference."""

OUTPUT_SCHEME = "output://"
MAX_SHOWN_BYTES = 30_000
_HEAD, _MOST = 10_000, 256 << 20
_KILLED = 137


class ShellResult(NamedTuple):
    status: int | None
    """`None` if the deadline came first."""
    shown: str
    """The output, or its head and tail with a pointer to the whole."""
    condensed: str
    """As much of it as could explain a failure."""
    fixes: list[Match]

    def ending(self, seconds: float) -> str:
        if self.status is None:
            return f"The command was ended after {seconds:.0f} s, with all that it had started."
        return f"Exit status {self.status}."

    def describe(self, seconds: float) -> str:
        fixes = mark_lines(line for match in self.fixes for line in format_match(match))
        parts = [self.ending(seconds), self.shown.removesuffix("\n"), *fixes]
        return "\n".join(filter(None, parts))


class Shell(NamedTuple):
    worktree: Path
    sandbox: Sandbox
    recall: Recall
    env: Sequence[str] = ()
    """The names of more variables to pass on."""
    defaults: Mapping[str, str] = MappingProxyType({})
    """Variables that it gets unless `env` names them."""

    def run(self, command: str, deadline: Deadline, keep: SaveBlob) -> ShellResult:
        finish = self.recall.watch(command, self.worktree)
        ran = self.start(shell_argv(command), deadline, keep)
        fixes = finish(_KILLED if ran.status is None else ran.status, ran.condensed)
        return ran._replace(fixes=fixes)

    def start(self, argv: Sequence[str], deadline: Deadline, keep: SaveBlob) -> ShellResult:
        """Run a program that memory need not know of."""
        with disk_faults(), tempfile.SpooledTemporaryFile(1 << 20) as spool:
            output = _Output(spool)
            variables = {
                **self.defaults,
                **scrubbed_environment(self.env),
                WORKTREE_VARIABLE: str(self.worktree),
            }
            with (
                self.sandbox.confine(argv, self.worktree, variables) as (words, env),
                masked_sink(output.write, known_secrets([self.worktree])) as sink,
            ):
                status = run_until(deadline, words, cwd=self.worktree, env=env, stdout=sink)
            return ShellResult(status, output.shown(keep), output.condenser.text(), [])


def shell_argv(command: str) -> list[str]:
    return [shutil.which("bash") or "sh", "-c", "--", command]


class _Output:
    """Output of any size, in bounded memory and disk."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.condenser = Condenser()
        self._spool, self._size, self._tail = spool, 0, b""

    def write(self, block: bytes) -> None:
        self.condenser.feed_bytes(block)
        self._spool.write(block[: max(_MOST - self._size, 0)])
        self._size += len(block)
        self._tail = (self._tail + block)[-MAX_SHOWN_BYTES:]

    def shown(self, keep: SaveBlob) -> str:
        if self._size <= MAX_SHOWN_BYTES:
            return self._tail.decode(errors="replace")
        self._spool.seek(0)
        head, tail = self._spool.read(_HEAD), self._tail[_HEAD:]
        self._spool.seek(0)
        kept = "The whole is" if self._size <= _MOST else f"The first {_MOST >> 20} MB are"
        pointer = f"{kept} in {OUTPUT_SCHEME}{keep('output', self._spool)}"
        gap = f"\n[{self._size - MAX_SHOWN_BYTES:,} bytes are left out here. {pointer} ]\n"
        return head.decode(errors="replace") + gap + tail.decode(errors="replace")
