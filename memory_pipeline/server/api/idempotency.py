"""The Idempotency-Key header: refuse a repeat of a write that succeeded in the last 24 hours.

Each key has a file, which is locked while the write runs and gets a timestamp when it succeeds. The
kernel releases the lock of a killed process, which leaves the key unused.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import ConflictError, InputError, disk_faults
from memory_pipeline.domain.records import sha256
from memory_pipeline.server.state_folder import StateFolder
from memory_pipeline.system.files import private_opener, sync

LIFETIME = 24 * 3600
MAX_KEY = 255

_PRUNE_EVERY = 3600


class IdempotencyKeys:
    def __init__(self, home: Path) -> None:
        self._folder = StateFolder(home, "idempotency")
        self._pruned = 0.0

    @contextmanager
    def once(self, caller: Caller, project: str, key: str) -> Iterator[None]:
        """Run the block, or raise `ConflictError` if this key succeeded in the last 24 hours."""
        if not key.strip() or len(key) > MAX_KEY:
            raise InputError(f"An Idempotency-Key has 1 to {MAX_KEY} characters. Use a UUID.")
        name = sha256(json.dumps([caller.name, project, key]))
        with disk_faults():
            path = self._folder.prepared() / name
            self._prune()
            # Wait for a running request with this key: a 409 would report a write that may fail.
            file = _lock(path)
        with file:
            with disk_faults():
                if _is_used(file):
                    raise ConflictError(
                        "A request with this Idempotency-Key was done in the last 24 hours. "
                        "Use a new key for a new request."
                    )
            try:
                yield
            except BaseException:
                with suppress(OSError):
                    path.unlink()
                raise
            with disk_faults():
                file.truncate(0)
                file.write(b"%.3f\n" % time.time())
                os.fsync(file.fileno())
                sync(path.parent)

    def _prune(self) -> None:
        """Delete the files of expired keys, at most once an hour."""
        now = time.time()
        if now - self._pruned < _PRUNE_EVERY:
            return
        self._pruned = now
        for path in self._folder.path.iterdir():
            with suppress(OSError):  # It is in use, or has gone. Neither should fail this request.
                if path.stat().st_mtime < now - LIFETIME:
                    with _lock(path, wait=False) as file:
                        if not _is_used(file):
                            path.unlink()


def _lock(path: Path, *, wait: bool = True) -> FileIO:
    """Open and lock a file, trying again if the previous holder deleted it meanwhile."""
    while True:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(FileIO(path, "a+", opener=private_opener))
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if os.fstat(file.fileno()).st_nlink:
                cleanup.pop_all()
                return file


def _is_used(file: FileIO) -> bool:
    file.seek(0)
    try:
        return time.time() - float(file.read(64)) < LIFETIME
    except ValueError:  # It is new, or its writer was killed.
        return False
