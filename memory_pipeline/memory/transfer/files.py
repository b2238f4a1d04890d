"""Open the archive that a user has named."""

from collections.abc import Iterator
from contextlib import ExitStack
from contextlib import contextmanager
from memory_pipeline.domain.errors import InputError
from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.memory.transfer.archive import is_archive
from memory_pipeline.system.files import atomic_writer
from pathlib import Path
from typing import BinaryIO
import os
import stat


@contextmanager
def new_archive(name: str | os.PathLike[str]) -> Iterator[tuple[Path, BinaryIO]]:
    """It appears whole or not at all, and takes the place of no file but an earlier archive."""
    if os.fspath(name) == "-":
        raise InputError("An archive cannot go to stdout. Name a file.")
    path = Path(os.path.realpath(os.path.expanduser(name)))
    with disk_faults():
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
        if path.exists() and not (path.is_file() and (is_archive(path) or not path.stat().st_size)):
            raise InputError(f"{path} exists, and is not an export. Choose another name.")
        with atomic_writer(path) as file:
            yield path, file


@contextmanager
def given_archive(name: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    with ExitStack() as opened:
        try:
            file = opened.enter_context(open(os.path.expanduser(name), "rb"))
        except OSError as error:
            raise InputError(f"Cannot read {os.fspath(name)}: {error.strerror}.") from error
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise InputError("An archive cannot be read from a pipe or a device. Name a file.")
        yield file
