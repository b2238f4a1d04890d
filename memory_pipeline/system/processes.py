"""Subprocesses that are killed at a deadline, or when this process dies, even by SIGKILL."""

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

Sink = Callable[[bytes], object]

WORKTREE_VARIABLE = "POIMEN_WORKTREE"
"""The environment variable that marks a process as started for a worktree."""

_POLL_SECONDS, _GRACE_SECONDS, _DRAIN_SECONDS = 0.05, 2.0, 0.5
# This shell script's stdin closes when we die, even by SIGKILL.
_GROUP_KILLER = 'read group && { read never; kill -s KILL -- "-$group"; }'

_WATCHDOG_GRACE_SECONDS = 15


class Stopped(BaseException):
    """The work was stopped from outside. Like `KeyboardInterrupt`, it is not an `Exception`."""


class Deadline:
    """A time limit for some work, which also expires as soon as the `stop` event is set."""

    def __init__(self, seconds: float, stop: threading.Event | None = None) -> None:
        self.seconds, self.stop = seconds, stop or threading.Event()
        self._start = time.monotonic()

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def left(self) -> float:
        return max(self.seconds - self.elapsed(), 0)

    def within(self, seconds: float) -> "Deadline":
        """Return a deadline that expires after some seconds, or with this one if that is sooner."""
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
    """Run a command and return its shell-style exit status, or `None` on a timeout.

    The command has no terminal, and its whole session is killed when it ends. Without `stderr`,
    both streams go to `stdout`.
    """
    with ExitStack() as stack:
        input_file = stack.enter_context(tempfile.TemporaryFile(buffering=0)) if stdin else None
        if input_file:
            input_file.write(stdin)
            input_file.seek(0)
        with _group_killer() as watch_group:
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=input_file or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if stderr else subprocess.STDOUT,
                start_new_session=True,
            )
            stack.enter_context(process)
            pairs = ((process.stdout, stdout), (process.stderr, stderr))
            pipes = {pipe: sink for pipe, sink in pairs if pipe and sink}
            try:
                watch_group(process.pid)
                status = _wait(process, pipes, deadline)
                if status is None:
                    _signal(process, signal.SIGTERM)
                    _wait(process, pipes, Deadline(_GRACE_SECONDS))
            finally:
                _signal(process, signal.SIGKILL)
        # A process that has left the group may hold the pipes for ever.
        drain = Deadline(_DRAIN_SECONDS)
        while pipes and not drain.has_passed():
            _pump(pipes)
    if status is None:
        deadline.raise_if_stopped()
    return 128 - status if status and status < 0 else status


@contextmanager
def run_with_watchdog(
    command: Sequence[str], *, env: Mapping[str, str], cwd: Path, output: BinaryIO
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a long-lived command for the duration of the block, and yield its watchdog.

    The watchdog leads a process group, and exits when the command does. It kills the group when its
    pipe from this process closes, for whatever reason.
    """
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


def kill_orphans(folder: Path) -> None:
    """Kill processes whose `POIMEN_WORKTREE` is under a folder, except us and our parents."""
    import psutil  # The watchdog script runs isolated, and may be unable to import packages.

    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    orphans = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(WORKTREE_VARIABLE, "").startswith(f"{folder}/")
        and process.pid not in ours
    ]
    for process in orphans:
        with suppress(psutil.Error):
            process.kill()


def _wait(
    process: subprocess.Popen[bytes], pipes: dict[IO[bytes], Sink], deadline: Deadline
) -> int | None:
    while process.poll() is None and not deadline.has_passed():
        if pipes:
            _pump(pipes)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    return process.returncode


def _pump(pipes: dict[IO[bytes], Sink]) -> None:
    poller = select.poll()
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    ready = dict(poller.poll(_POLL_SECONDS * 1000))
    for pipe in [pipe for pipe in pipes if pipe.fileno() in ready]:
        if block := os.read(pipe.fileno(), 1 << 20):
            pipes[pipe](block)
        else:
            del pipes[pipe]


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    """Signal a process's whole session, since `timeout` and shells start their own groups."""
    import psutil  # See `kill_orphans`.

    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == process.pid != os.getpgid(pid):
                os.kill(pid, number)


@contextmanager
def _group_killer() -> Iterator[Callable[[int], object]]:
    """Yield a function that registers a process group, to be killed if we die in the block."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _GROUP_KILLER],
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


def _run_watchdog(command: Sequence[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_WATCHDOG_GRACE_SECONDS)
        child.kill()

    threading.Thread(target=end_with_parent, daemon=True).start()
    child.wait()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":  # `run_with_watchdog` runs this file as a script.
    _run_watchdog(sys.argv[1:])
