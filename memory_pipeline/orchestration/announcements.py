"""Private files in which a running process says where it can be reached.

The process holds a lock on its file, so one that a kill left behind means nothing. Each start
writes a new file, so the lock and the content that a reader sees are those of the same process.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.system.files import replacing


@contextmanager
def announced(path: Path, content: Mapping[str, object]) -> Iterator[None]:
    """Publish the content for the length of the block."""
    with ExitStack() as held:
        with disk_faults(), replacing(path, durable=False) as draft:
            draft.write(json.dumps(content).encode())
            held.callback(os.close, descriptor := os.dup(draft.fileno()))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):  # Not a successor's.
                    path.unlink()


def read_announcement(path: Path) -> dict[str, Any] | None:
    """Return what a running process has published, or `None` if there is no such process."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return dict(json.load(file))
    return None


def wait_for_withdrawal(path: Path, content: Mapping[str, object]) -> None:
    """Block for as long as the process that published this content runs."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        if json.load(file) == content:
            fcntl.flock(file, fcntl.LOCK_SH)
