"""The parent of the command of `mem run`, which ends it and its descendants if `mem` is ended.

The command stays in the process group of `mem`, so that the terminal treats it as it would without
`mem`. No signal to a group can then end it alone, and nothing in `mem` runs after a KILL. So this
file runs as a script between the two, and listens on a socket. A byte on it is a signal to pass
on, and its closing means KILL. The script writes one byte: an errno if the command cannot start,
or 0 when it has exited. It leaves the descendants alone only if it is answered with `RELEASE`,
since what ended the command may have been sent to `mem` too.
"""

import errno
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

ENDINGS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 5
RELEASE = b"\0"

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def heeded_endings() -> list[signal.Signals]:
    """Return the signals that end us. One that is ignored, as under `nohup`, stays ignored."""
    return [number for number in ENDINGS if signal.getsignal(number) != signal.SIG_IGN]


def _supervise(line: int, command: Sequence[str]) -> int:
    """Return the command's exit status, as a shell gives it."""
    os.set_inheritable(line, False)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # A descendant that loses its parent stays ours.
    try:
        child = _started(command)
    except OSError as error:
        os.write(line, bytes([error.errno or errno.ENOEXEC]))
        return 1
    os.setsid()  # Out of reach of a KILL to the group.
    has_exited = threading.Event()

    def end_on_order() -> None:
        if number := _next_order(line):
            _end_descendants(number, line, has_exited)

    for number in signal.sigpending() & {*ENDINGS}:  # It came before the command was there.
        os.kill(child.pid, number)
    (ending := threading.Thread(target=end_on_order, daemon=True)).start()
    while (reaped := os.wait())[0] != child.pid:
        pass
    child.returncode = status = os.waitstatus_to_exitcode(reaped[1])
    has_exited.set()
    with suppress(OSError):
        os.write(line, b"\0")
    ending.join()
    return 128 - status if status < 0 else status


def _started(command: Sequence[str]) -> subprocess.Popen[bytes]:
    """With our other descriptors, as a shell would start it."""

    def prepare() -> None:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDINGS)

    try:
        return subprocess.Popen(command, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return _started(["sh", "-c", '"$@"', "sh", *command])  # It has no `#!`.


def _end_descendants(number: int, line: int, has_exited: threading.Event) -> None:
    """Send each the signal, and kill those that are left when the grace is over."""
    known: set[Any] = set()
    deadline, has_warned = time.monotonic() + GRACE_SECONDS, number == signal.SIGTERM
    _signal_all(known, number)
    while _signal_all(known, signal.SIGKILL if time.monotonic() > deadline else 0):
        if has_exited.is_set() and not has_warned:  # A shell's background jobs ignore INT.
            has_warned = _signal_all(known, signal.SIGTERM)
        if select.select([line], [], [], _POLL_SECONDS)[0]:
            _signal_all(known, _next_order(line))


def _next_order(line: int) -> int:
    with suppress(ConnectionResetError):
        if order := os.read(line, 1):
            return order[0]
    return signal.SIGKILL


def _signal_all(known: set[Any], number: int) -> bool:
    """Return whether any took it. `known` keeps those that are orphaned where we cannot adopt."""
    import psutil

    known.update(psutil.Process().children(recursive=True))
    has_reached = False
    for process in sorted(known, key=lambda process: process.pid):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                has_reached = True
    return has_reached


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    os._exit(_supervise(int(sys.argv[1]), sys.argv[2:]))
