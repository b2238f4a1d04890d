"""Run a long-lived program that cannot outlive us, even if we are killed.

The program runs under this file, as a script in a process group of its own. The script waits on a
pipe from us; when that closes, for whatever reason, it ends the whole group.
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

import psutil

_GRACE_SECONDS = 15


@contextmanager
def run_with_watchdog(
    command: Sequence[str], *, env: Mapping[str, str], cwd: Path, output: BinaryIO
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command for the length of the block. The process ends when the command does."""
    with subprocess.Popen(
        [sys.executable, "-I", __file__, *command],
        env=env,
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    ) as process:
        yield process


def _watch(command: Sequence[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        child.kill()

    threading.Thread(target=end_with_parent, daemon=True).start()
    child.wait()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _watch(sys.argv[1:])


Sink = Callable[[bytes], object]

WORKTREE_VARIABLE = "POIMEN_WORKTREE"
"""The variable by which a process that was started for a worktree can be found again."""

_GLANCE, _GRACE, _LAST_WORDS = 0.05, 2.0, 0.5
# Its input closes when we die, however we die.
_TETHER = 'read group && { read never; kill -s KILL -- "-$group"; }'


class Stopped(BaseException):
    """The work was stopped from outside. Like Ctrl-C, this is not a fault to be handled."""


class Deadline:
    """When work must end: after so many seconds, or as soon as `stop` is set."""

    def __init__(self, seconds: float, stop: threading.Event | None = None) -> None:
        self.seconds, self.stop = seconds, stop or threading.Event()
        self._start = time.monotonic()

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def left(self) -> float:
        return max(self.seconds - self.elapsed(), 0)

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(seconds, self.left()), self.stop)

    def has_passed(self) -> bool:
        return self.stop.is_set() or not self.left()

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise Stopped


def run_until(
    deadline: Deadline,
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdout: Sink,
    stderr: Sink | None = None,
    stdin: bytes = b"",
) -> int | None:
    """The exit status as a shell gives it, or `None` if the deadline came first.

    The command has no terminal, and its session ends with it. Without `stderr`, both streams
    go to `stdout`.
    """
    with ExitStack() as stack:
        given = stack.enter_context(tempfile.TemporaryFile(buffering=0)) if stdin else None
        if given:
            given.write(stdin)
            given.seek(0)
        with _tether() as hold:
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=given or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if stderr else subprocess.STDOUT,
                start_new_session=True,
            )
            stack.enter_context(process)
            pairs = ((process.stdout, stdout), (process.stderr, stderr))
            pipes = {pipe: sink for pipe, sink in pairs if pipe and sink}
            try:
                hold(process.pid)
                status = _follow(process, pipes, deadline)
                if status is None:
                    _signal(process, signal.SIGTERM)
                    _follow(process, pipes, Deadline(_GRACE))
            finally:
                _signal(process, signal.SIGKILL)
        # A process that has left the group may hold the pipes for ever.
        last_words = Deadline(_LAST_WORDS)
        while pipes and not last_words.has_passed():
            _pump(pipes)
    if status is None:
        deadline.raise_if_stopped()
    return 128 - status if status and status < 0 else status


def kill_orphans(folder: Path) -> None:
    """End what was started for the worktrees in a folder, even if it has left its group."""
    ours = {os.getpid(), *(one.pid for one in psutil.Process().parents())}
    orphans = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(WORKTREE_VARIABLE, "").startswith(f"{folder}/")
        and process.pid not in ours
    ]
    for process in orphans:
        with suppress(psutil.Error):
            process.kill()


def _follow(
    process: subprocess.Popen[bytes], pipes: dict[IO[bytes], Sink], deadline: Deadline
) -> int | None:
    while process.poll() is None and not deadline.has_passed():
        if pipes:
            _pump(pipes)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GLANCE)
    return process.returncode


def _pump(pipes: dict[IO[bytes], Sink]) -> None:
    poller = select.poll()
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    ready = dict(poller.poll(_GLANCE * 1000))
    for pipe in [pipe for pipe in pipes if pipe.fileno() in ready]:
        if block := os.read(pipe.fileno(), 1 << 20):
            pipes[pipe](block)
        else:
            del pipes[pipe]


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    """To its whole session, since `timeout` and shells start process groups of their own."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == process.pid != os.getpgid(pid):
                os.kill(pid, number)


@contextmanager
def _tether() -> Iterator[Callable[[int], object]]:
    """Gives a function that names a process group, to be ended if we are killed in the block."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _TETHER],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,
    ) as watcher:
        pipe = watcher.stdin
        assert pipe
        try:
            yield lambda group: os.write(pipe.fileno(), b"%d\n" % group)
        finally:
            watcher.kill()
