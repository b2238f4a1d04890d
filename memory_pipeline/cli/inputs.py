"""Read a command's input from a file or stdin, up to a size limit."""

import io
import os
import select
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.text import decode_text

MAX_TEXT_BYTES = 16 << 20
MAX_PIPED_BYTES = 256 << 20
"""The most bytes of output read from a pipe or a device. A regular file has no limit."""

_IDLE_STDIN_SECONDS = 0.5
_client_inputs: ContextVar[Mapping[str, bytes] | None] = ContextVar("client_inputs", default=None)


class InputNotSent(BaseException):
    """Raised in the resident process with the name of a file that the client has yet to send."""


@contextmanager
def using_client_inputs(inputs: Mapping[str, bytes]) -> Iterator[None]:
    """Within the block, read files and stdin from `inputs`, which the resident's client sent."""
    token = _client_inputs.set(inputs)
    try:
        yield
    finally:
        _client_inputs.reset(token)


@contextmanager
def open_command_output(
    file: str | None, *, wait_for_stdin: bool = True
) -> Iterator[IO[bytes] | None]:
    """Open a failed command's output: `file`, or else stdin. Yield `None` if there is none.

    A terminal or an empty stdin counts as none. So does a silent socket, unless `wait_for_stdin` is
    set: agents leave stdin open as one.
    """
    name = "-" if file is None else file
    if file is None and (sys.stdin is None or sys.stdin.isatty()):
        yield None
    elif (content := _client_input(name)) is not None:
        yield io.BytesIO(content) if file or content else None
    elif file is None and not wait_for_stdin and _is_stdin_idle():
        yield None
    else:
        with _open(name) as raw:
            is_regular = stat.S_ISREG(os.fstat(raw.fileno()).st_mode)
            remedy = "Save it to a file, which may have any size."
            source = raw if is_regular else _LimitedStream(raw, MAX_PIPED_BYTES, remedy)
            stream = io.BufferedReader(source)
            yield stream if file or stream.peek(1) else None


def read_input_text(file: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a file, or of stdin for `-`."""
    content = read_input_bytes(file, limit)
    try:
        return decode_text(content)
    except ValueError as error:
        raise InputError(f"Cannot read {_display_name(file)}: {error}.") from error


def read_text_argument(words: tuple[str, ...]) -> str:
    """Return a command's TEXT argument: its words joined, or stdin if it is `-`."""
    return read_input_text("-") if words == ("-",) else " ".join(words)


def read_input_bytes(file: str, limit: int) -> bytes:
    """Return the bytes of a file, or of stdin for `-`. Raise `InputError` if over `limit`."""
    if (content := _client_input(file)) is not None:
        return content
    with _open(file) as raw:
        return _LimitedStream(raw, limit, "Give less.").readall()


def limit_stdin_lines() -> None:
    """Make `sys.stdin` refuse an overlong line, and leave child processes an empty stdin."""
    with _open("-") as stdin, open(os.devnull, "rb") as nothing:
        raw = io.FileIO(os.dup(stdin.fileno()))
        os.dup2(nothing.fileno(), stdin.fileno())
    lines = _LimitedLines(raw, MAX_PIPED_BYTES, "Send one message a line.")
    sys.stdin = io.TextIOWrapper(io.BufferedReader(lines), "utf-8")


class _LimitedStream(io.RawIOBase):
    """A stream that raises `InputError` once more than `limit` bytes have been read."""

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


class _LimitedLines(_LimitedStream):
    """A stream that applies the limit to each line rather than to the whole."""

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer)
        if b"\n" in bytes(buffer[:size]):
            self._count = 0
        return size


def _client_input(file: str) -> bytes | None:
    """Return an input that the thin client sent, or `None` outside the resident process."""
    if (inputs := _client_inputs.get()) is None:
        return None
    if file not in inputs:
        raise InputNotSent(file)
    return inputs[file]


def _open(file: str) -> io.FileIO:
    if file == "-" and sys.stdin is None:
        raise InputError("Cannot read stdin: it is closed.")
    try:
        return io.FileIO(sys.stdin.fileno(), closefd=False) if file == "-" else io.FileIO(file)
    except OSError as error:
        raise InputError(f"Cannot read {_display_name(file)}: {error.strerror}.") from error


def _display_name(file: str) -> str:
    return "stdin" if file == "-" else file


def _is_stdin_idle() -> bool:
    is_socket = stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode)
    return is_socket and not select.select([sys.stdin], [], [], _IDLE_STDIN_SECONDS)[0]
