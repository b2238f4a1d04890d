"""Private folders, durable writes and locks: what Poimen needs from the file system."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def make_private_folder(folder: Path) -> Path:
    """Create a folder and its missing parents, durably and for their owner alone."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)
    return folder


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files for their owner alone."""
    return os.open(path, flags, 0o600)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def flush(descriptor: int) -> None:
    """Wait until an open file is on the disk. On macOS, `fsync` leaves it in the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def sync_name(path: Path) -> None:
    """Wait until a file can be found after a power cut: its name, and those of the folders above.

    A folder that exists may not be on the disk yet, if whoever made it died before syncing it.
    """
    sync(folder := path.parent)
    for parent in folder.parents:
        if folder.stat().st_mode & 0o077 or not os.access(parent, os.R_OK | os.W_OK):
            return  # `make_private` did not make it.
        sync(folder := parent)


def sync_folders(top: Path) -> None:
    """Wait until no file that was deleted or replaced in a tree can come back after a power cut."""
    for folder, _, _ in os.walk(top):
        with suppress(FileNotFoundError):
            sync(Path(folder))


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with atomic_writer(path, durable=durable) as file:
        file.write(content)


@contextmanager
def atomic_writer(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Replace a file, so that readers see the old content or the new and never a part."""
    draft = make_private_folder(path.parent) / f".{os.urandom(6).hex()}.tmp"
    try:
        with open(draft, "wb", opener=private_opener) as file:
            yield file
        if durable:
            sync(draft)
        draft.replace(path)
        if durable:
            sync_name(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, *, wait: bool = True, shared: bool = False) -> Iterator[None]:
    """Hold a lock that the kernel releases if its holder dies.

    Without `wait`, raises `BlockingIOError` when someone else has it.
    """
    make_private_folder(path.parent)
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    with open(path, "a+b", opener=private_opener) as file:
        fcntl.flock(file, mode)
        yield


class ReentrantLock:
    """`locked`, for a lock that the thread which holds it may take again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = threading.local()

    @contextmanager
    def held(self) -> Iterator[None]:
        if getattr(self._thread, "holds", False):
            yield
            return
        with locked(self._path):
            self._thread.holds = True
            try:
                yield
            finally:
                self._thread.holds = False
