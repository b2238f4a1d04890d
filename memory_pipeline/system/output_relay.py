"""Run a command as if we were not there, while listening to what it prints."""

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

_KEYS: set[int] = {signal.SIGINT, signal.SIGQUIT}
_SI_KERNEL = 0x80
_CHUNK = 1 << 16
_DRAIN_CHUNKS = 32
"""More than a pipe holds. What comes later is from a process that the command left behind."""


class _Channel:
    """Carries one of the command's streams to ours. A terminal stays a terminal."""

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
        """Pass one chunk on. False once either end has closed."""
        try:
            chunk = os.read(self.ours, _CHUNK)
            # Whole lines only, so that two streams do not meet in the middle of one.
            heard = self._partial + chunk
            end = heard.rfind(b"\n") + 1 if len(heard) < 2 * _CHUNK else len(heard)
            self._partial = heard[end:]
            if end:
                self._listen(heard[:end])
            rest = memoryview(chunk)
            while rest:
                select.select([], [self._target], [])
                rest = rest[os.write(self._target, rest) :]
        except OSError:
            return False
        return bool(chunk)

    def hand_off(self) -> None:
        """A process that the command left behind would die of writing to a pipe with no reader."""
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
    """The command's exit status, as a shell gives it. Raises `OSError` if it cannot start."""
    is_one = os.path.sameopenfile(stdout, 2)
    channels = [_Channel(target, listen) for target in ([2] if is_one else [stdout, 2])]
    line, far_end = socket.socketpair()
    try:
        with _forwarding_signals(line):
            try:
                process = _supervised(
                    command, env, far_end, channels[0].theirs, channels[-1].theirs
                )
            finally:
                far_end.close()
                for channel in channels:
                    os.close(channel.theirs)
            _carry(channels, line)
            fault = _report(line)
        with suppress(OSError):
            line.send(supervisor.RELEASE)
        _carry(channels, line)  # Until the supervisor is gone: descendants may have last words.
        status = process.wait()
        if fault:
            raise OSError(fault, os.strerror(fault))
        for channel in channels:
            channel.hand_off()
    finally:
        line.close()
        for channel in channels:
            channel.close()
    return 128 - status if status < 0 else status


def _supervised(
    command: Sequence[str], env: Mapping[str, str], line: socket.socket, stdout: int, stderr: int
) -> subprocess.Popen[bytes]:
    """The supervisor inherits a mask, so that no signal ends it before it ends the command."""
    line.set_inheritable(True)
    argv = [sys.executable, "-I", supervisor.__file__, str(line.fileno()), *command]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, supervisor.ENDINGS)
    try:
        return subprocess.Popen(argv, stdout=stdout, stderr=stderr, env=env, close_fds=False)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _report(line: socket.socket) -> int:
    """Wait until the command has exited, and return the errno if it never started."""
    with suppress(ConnectionResetError):
        return int.from_bytes(line.recv(1))
    return 0


def _carry(channels: list[_Channel], line: socket.socket) -> None:
    """Pass output on until the line speaks or closes. Open channels stay in the list."""
    last_chunks = _DRAIN_CHUNKS
    while channels and last_chunks:
        sources: list[_Channel | socket.socket] = [*channels, line]
        has_ended = line in select.select(sources, [], [])[0]
        ready = select.select(channels, [], [], 0)[0]
        for channel in (channel for channel in ready if not channel.pump()):
            channels.remove(channel)
            channel.close()
        if has_ended:
            last_chunks = last_chunks - 1 if ready else 0


@contextmanager
def _forwarding_signals(line: socket.socket) -> Iterator[None]:
    """Pass each signal that would end us to the supervisor, unless it is a key that was pressed."""

    def forward(number: int) -> None:
        with suppress(OSError):
            line.send(bytes([number]))

    def handle(number: int, frame: object) -> None:
        if number not in _KEYS or not _is_in_foreground():
            forward(number)

    earlier = {number: signal.signal(number, handle) for number in supervisor.heeded_endings()}
    try:
        with _telling_keys_apart(_KEYS & earlier.keys(), forward):
            yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _telling_keys_apart(numbers: set[int], forward: Callable[[int], None]) -> Iterator[None]:
    """Linux says who sent a signal, so that `kill -INT` is not taken for Ctrl-C."""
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
    """There, the terminal sends Ctrl-C to the command itself."""
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
