"""Run a command as if we were not there, while listening to what it prints."""

import errno
import os
import select
import signal
import subprocess
import termios
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_CHUNK = 1 << 16
_POLL_SECONDS = 0.05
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
    try:
        try:
            process = _started(command, env, channels[0].theirs, channels[-1].theirs)
        finally:
            for channel in channels:
                os.close(channel.theirs)
        with _forwarding_signals(process):
            last_chunks = _DRAIN_CHUNKS
            while channels and last_chunks:
                has_ended = process.poll() is not None
                ready = select.select(channels, [], [], 0 if has_ended else _POLL_SECONDS)[0]
                for channel in (channel for channel in ready if not channel.pump()):
                    channels.remove(channel)
                    channel.close()
                if has_ended:
                    last_chunks = last_chunks - 1 if ready else 0
            status = process.wait()
        for channel in channels:
            channel.hand_off()
    finally:
        for channel in channels:
            channel.close()
    return 128 - status if status < 0 else status


def _started(
    command: Sequence[str], env: Mapping[str, str], stdout: int, stderr: int
) -> subprocess.Popen[bytes]:
    """With our other descriptors, as a shell would start it."""
    try:
        return subprocess.Popen(command, stdout=stdout, stderr=stderr, env=env, close_fds=False)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return _started(["sh", "-c", '"$@"', "sh", *command], env, stdout, stderr)  # It has no `#!`.


@contextmanager
def _forwarding_signals(process: subprocess.Popen[bytes]) -> Iterator[None]:
    def forward(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():
            process.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    earlier = [signal.signal(number, forward) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """There, the terminal sends Ctrl-C to the command itself."""
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
