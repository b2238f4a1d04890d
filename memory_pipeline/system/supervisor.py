"""The script between `mem run` and its command, which kills the command's tree if `mem` dies.

The command stays in the process group of `mem`, so that the terminal treats it as it would without
`mem`. No group signal can then reach it alone, and `mem` cannot clean up after a SIGKILL. So this
script is the command's parent, and listens on a control socket.

A byte received is a signal to forward, and a closed socket means SIGKILL. The script sends one
byte: an errno if the command cannot start, or 0 when it has exited. It spares the descendants only
if the reply is `RELEASE`, since the signal that ended the command may have been sent to `mem` too.
"""

import ctypes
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

EXIT_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 5
RELEASE = b"\0"

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def active_exit_signals() -> list[signal.Signals]:
    """Return the terminating signals, except those that are ignored, as under `nohup`."""
    return [number for number in EXIT_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]


def _supervise(control: int, command: Sequence[str]) -> int:
    """Run a command under supervision, and return its shell-style exit status."""
    os.set_inheritable(control, False)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Orphaned descendants are reparented to us.
    try:
        child = _start(command)
    except OSError as error:
        os.write(control, bytes([error.errno or errno.ENOEXEC]))
        return 1
    os.setsid()  # Out of reach of a KILL to the group.
    has_exited = threading.Event()

    def end_on_signal() -> None:
        if number := _next_signal(control):
            _end_descendants(number, control, has_exited)

    for number in signal.sigpending() & {*EXIT_SIGNALS}:  # It came before the command was there.
        os.kill(child.pid, number)
    (ending := threading.Thread(target=end_on_signal, daemon=True)).start()
    while (reaped := os.wait())[0] != child.pid:
        pass
    child.returncode = status = os.waitstatus_to_exitcode(reaped[1])
    has_exited.set()
    with suppress(OSError):
        os.write(control, b"\0")
    ending.join()
    return 128 - status if status < 0 else status


def _start(command: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start a command as a shell would, with our other file descriptors inherited."""

    def prepare() -> None:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, EXIT_SIGNALS)

    try:
        return subprocess.Popen(command, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return _start(["sh", "-c", '"$@"', "sh", *command])  # A script without a shebang.


def _end_descendants(number: int, control: int, has_exited: threading.Event) -> None:
    """Signal every descendant, and kill those that outlive the grace period."""
    known: set[Any] = set()
    deadline, has_warned = time.monotonic() + GRACE_SECONDS, number == signal.SIGTERM
    _signal_all(known, number)
    while _signal_all(known, signal.SIGKILL if time.monotonic() > deadline else 0):
        if has_exited.is_set() and not has_warned:  # A shell's background jobs ignore INT.
            has_warned = _signal_all(known, signal.SIGTERM)
        if select.select([control], [], [], _POLL_SECONDS)[0]:
            _signal_all(known, _next_signal(control))


def _next_signal(control: int) -> int:
    with suppress(ConnectionResetError):
        if order := os.read(control, 1):
            return order[0]
    return signal.SIGKILL


def _signal_all(known: set[Any], number: int) -> bool:
    """Send a signal to each live descendant process, and return whether there was any."""
    # `known` remembers earlier descendants, for platforms where orphans are not reparented to us.
    import psutil  # Only needed after a signal, and this script starts for every command.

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
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    os._exit(_supervise(int(sys.argv[1]), sys.argv[2:]))
