"""Read a command's output that the user hands over, in a file or on stdin."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from memory_pipeline.errors import InputError

_PATIENCE_SECONDS = 0.5


@contextmanager
def given_output(file: str | None, *, patient: bool = True) -> Iterator[IO[bytes] | None]:
    """A file, or else stdin unless that is a terminal or empty.

    Agents leave stdin open as a silent socket. Unless `patient`, that is no input.
    """
    if file is None and (sys.stdin is None or sys.stdin.isatty() or (not patient and _is_idle())):
        yield None
        return
    is_stdin = file in (None, "-")
    try:
        stream = open(sys.stdin.fileno() if is_stdin else str(file), "rb", closefd=not is_stdin)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    with stream:
        yield stream if file or stream.peek(1) else None


def _is_idle() -> bool:
    import select

    is_socket = stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode)
    return is_socket and not select.select([sys.stdin], [], [], _PATIENCE_SECONDS)[0]
