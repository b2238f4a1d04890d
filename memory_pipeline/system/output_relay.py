"""Transparent running of a command for `mem run`, with a copy of its output sent to a listener."""

import os
import select
import signal
import socket
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from memory_pipeline.system import supervisor

_KEYBOARD_SIGNALS: set[int] = {signal.SIGINT, signal.SIGQUIT}
_SI_KERNEL = 0x80
_CHUNK = 1 << 16
_DRAIN_CHUNKS = 32
"""More than a pipe can hold. Any later output comes from the command's background jobs."""


class _Channel:
    """A pipe that forwards one of the command's streams, or a pty if the target is a terminal."""

    def __init__(self, target: int, listen: Callable[[bytes], None]) -> None:
        self._target, self._listen, self._partial = target, listen, b""
        if os.isatty(target):
            self.ours, self.theirs = os.openpty()
            modes = termios.tcgetattr(self.theirs)
            modes[1] &= ~termios.OPOST  # The real terminal translates line ends.
            termios.tcsetattr(self.theirs, termios.TCSANOW, modes)
            termios.tcsetwinsize(self.theirs, termios.tcgetwinsize(target))
        else:
            self.ours, self.theirs = os.pipe()

    def fileno(self) -> int:
        return self.ours

    def pump(self) -> bool:
        """Forward one chunk. Return `False` once either end has closed."""
        try:
            chunk = os.read(self.ours, _CHUNK)
            # Whole lines only, so that two streams do not meet in the middle of one.
            pending = self._partial + chunk
            end = pending.rfind(b"\n") + 1 if len(pending) < 2 * _CHUNK else len(pending)
            self._partial = pending[end:]
            if end:
                self._listen(pending[:end])
            rest = memoryview(chunk)
            while rest:
                select.select([], [self._target], [])
                rest = rest[os.write(self._target, rest) :]
        except OSError:
            return False
        return bool(chunk)

    def hand_off(self) -> None:
        """Leave `cat` discarding later output, so the command's background jobs get no SIGPIPE."""
        quiet = subprocess.DEVNULL
        with suppress(OSError):
            subprocess.Popen(
                ["cat"], stdin=self.ours, stdout=quiet, stderr=quiet, start_new_session=True
            )

    def close(self) -> None:
        os.close(self.ours)
        if self._partial:
            self._listen(self._partial + b"\n")


def relay(
    command: Sequence[str], listen: Callable[[bytes], None], *, env: Mapping[str, str], stdout: int
) -> int:
    """Run a command, forwarding output and signals. Return its status, or raise `OSError`."""
    is_same_file = os.path.sameopenfile(stdout, 2)
    channels = [_Channel(target, listen) for target in ([2] if is_same_file else [stdout, 2])]
    control, far_end = socket.socketpair()
    try:
        with _forwarding_signals(control):
            try:
                process = _start_supervisor(
                    command, env, far_end, channels[0].theirs, channels[-1].theirs
                )
            finally:
                far_end.close()
                for channel in channels:
                    os.close(channel.theirs)
            _forward_output(channels, control)
            fault = _wait_for_exit(control)
        with suppress(OSError):
            control.send(supervisor.RELEASE)
        _forward_output(channels, control)  # Descendants may print until the supervisor exits.
        status = process.wait()
        if fault:
            raise OSError(fault, os.strerror(fault))
        for channel in channels:
            channel.hand_off()
    finally:
        control.close()
        for channel in channels:
            channel.close()
    return 128 - status if status < 0 else status


def _start_supervisor(
    command: Sequence[str], env: Mapping[str, str], control: socket.socket, stdout: int, stderr: int
) -> subprocess.Popen[bytes]:
    control.set_inheritable(True)
    argv = [sys.executable, "-I", supervisor.__file__, str(control.fileno()), *command]
    # The supervisor inherits this mask, so that no signal kills it before it ends the command.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, supervisor.EXIT_SIGNALS)
    try:
        return subprocess.Popen(argv, stdout=stdout, stderr=stderr, env=env, close_fds=False)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _wait_for_exit(control: socket.socket) -> int:
    """Wait until the command has exited. Return 0, or the errno if it could not start."""
    with suppress(ConnectionResetError):
        return int.from_bytes(control.recv(1))
    return 0


def _forward_output(channels: list[_Channel], control: socket.socket) -> None:
    """Forward output until the control socket is readable. Closed channels leave the list."""
    last_chunks = _DRAIN_CHUNKS
    while channels and last_chunks:
        sources: list[_Channel | socket.socket] = [*channels, control]
        has_ended = control in select.select(sources, [], [])[0]
        ready = select.select(channels, [], [], 0)[0]
        for channel in (channel for channel in ready if not channel.pump()):
            channels.remove(channel)
            channel.close()
        if has_ended:
            last_chunks = last_chunks - 1 if ready else 0


@contextmanager
def _forwarding_signals(control: socket.socket) -> Iterator[None]:
    """Forward terminating signals to the supervisor, except those from the keyboard."""

    def forward(number: int) -> None:
        with suppress(OSError):
            control.send(bytes([number]))

    def handle(number: int, frame: object) -> None:
        if number not in _KEYBOARD_SIGNALS or not _is_in_foreground():
            forward(number)

    earlier = {number: signal.signal(number, handle) for number in supervisor.active_exit_signals()}
    try:
        with _forwarding_sent_signals(_KEYBOARD_SIGNALS & earlier.keys(), forward):
            yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _forwarding_sent_signals(numbers: set[int], forward: Callable[[int], None]) -> Iterator[None]:
    """On Linux, forward signals sent by a process, so that `kill -INT` differs from Ctrl-C."""
    if sys.platform != "linux" or not numbers:
        yield
        return

    def listen() -> None:
        while (sent := signal.sigwaitinfo(numbers)).si_pid != os.getpid():
            if sent.si_code != _SI_KERNEL:
                forward(sent.si_signo)

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    (listener := threading.Thread(target=listen, daemon=True)).start()
    try:
        yield
    finally:
        signal.pthread_kill(listener.ident or 0, min(numbers))
        listener.join()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _is_in_foreground() -> bool:
    """Return whether we are the terminal's foreground job, whose command gets Ctrl-C directly."""
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
