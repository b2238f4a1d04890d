"""Read what the user hands over, in a file or on stdin, and never without end."""

import io
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

from memory_pipeline.domain.errors import InputError

MAX_TEXT_BYTES = 16 << 20
MAX_PIPED_BYTES = 256 << 20
"""Of a command's output from a pipe or a device. A regular file has an end, and no limit."""

_PATIENCE_SECONDS = 0.5
_sent: ContextVar[Mapping[str, bytes] | None] = ContextVar("sent", default=None)


class InputNotSent(BaseException):
    """The command reads a file, or stdin, that its thin client has yet to send."""

    def __init__(self, name: str) -> None:
        self.name = name


@contextmanager
def using_client_inputs(inputs: Mapping[str, bytes]) -> Iterator[None]:
    """Have commands read what a thin client has sent, in place of this process's files."""
    token = _sent.set(inputs)
    try:
        yield
    finally:
        _sent.reset(token)


@contextmanager
def open_command_output(file: str | None, *, patient: bool = True) -> Iterator[IO[bytes] | None]:
    """A file, or else stdin unless that is a terminal or empty.

    Agents leave stdin open as a silent socket. Unless `patient`, that is no input.
    """
    if file is None and (sys.stdin is None or sys.stdin.isatty()):
        yield None
        return
    if (content := _sent_input("-" if file is None else file)) is not None:
        yield io.BytesIO(content) if file or content else None
        return
    if file is None and not patient and _is_idle():
        yield None
        return
    with _opened("-" if file is None else file) as raw:
        is_regular = stat.S_ISREG(os.fstat(raw.fileno()).st_mode)
        remedy = "Save it to a file, which may have any size."
        stream = io.BufferedReader(raw if is_regular else _Limited(raw, MAX_PIPED_BYTES, remedy))
        yield stream if file or stream.peek(1) else None


def read_input_text(file: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a file, or of stdin for `-`."""
    from memory_pipeline.system.text import decode_text

    try:
        return decode_text(read_input_bytes(file, limit))
    except ValueError as error:
        raise InputError(f"Cannot read {_name(file)}: {error}.") from error


def read_input_bytes(file: str, limit: int) -> bytes:
    if (content := _sent_input(file)) is not None:
        return content
    with _opened(file) as raw:
        return _Limited(raw, limit, "Give less.").readall()


def limit_stdin_lines() -> None:
    """Make `sys.stdin` refuse an overlong line, and leave child processes an empty stdin."""
    with _opened("-") as stdin, open(os.devnull, "rb") as nothing:
        raw = io.FileIO(os.dup(stdin.fileno()))
        os.dup2(nothing.fileno(), stdin.fileno())
    lines = _LimitedLines(raw, MAX_PIPED_BYTES, "Send one message a line.")
    sys.stdin = io.TextIOWrapper(io.BufferedReader(lines), "utf-8")


class _Limited(io.RawIOBase):
    """A stream that raises `InputError` as soon as it passes a limit."""

    def __init__(self, raw: io.FileIO, limit: int, remedy: str) -> None:
        self._raw, self._limit, self._remedy, self._count = raw, limit, remedy, 0

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._raw.fileno()

    def readinto(self, buffer: Any) -> int:
        self._count += (size := self._raw.readinto(buffer) or 0)
        if self._count > self._limit:
            raise InputError(
                f"The input is over the limit of {self._limit >> 20} MiB. {self._remedy}"
            )
        return size


class _LimitedLines(_Limited):
    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer)
        if b"\n" in bytes(buffer[:size]):
            self._count = 0
        return size


def _sent_input(file: str) -> bytes | None:
    """Return an input that the thin client has sent, or `None` if the command has no client."""
    if (inputs := _sent.get()) is None:
        return None
    if file not in inputs:
        raise InputNotSent(file)
    return inputs[file]


def _opened(file: str) -> io.FileIO:
    if file == "-" and sys.stdin is None:
        raise InputError("Cannot read stdin: it is closed.")
    try:
        return io.FileIO(sys.stdin.fileno(), closefd=False) if file == "-" else io.FileIO(file)
    except OSError as error:
        raise InputError(f"Cannot read {_name(file)}: {error.strerror}.") from error


def _name(file: str) -> str:
    return "stdin" if file == "-" else file


def _is_idle() -> bool:
    import select

    is_socket = stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode)
    return is_socket and not select.select([sys.stdin], [], [], _PATIENCE_SECONDS)[0]
