"""Blobs as gzip files in a folder."""

import gzip
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, cast

from memory_pipeline.errors import InputError, StoreError, disk_faults
from memory_pipeline.files import replacing

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


class FileBlobs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, name: str, content: bytes | IO[bytes]) -> str:
        # Not a hash of the content, which would let a guess at an erased secret be confirmed.
        reference = f"{name}-{os.urandom(4).hex()}"
        with (
            disk_faults(),
            replacing(self._path(reference)) as file,
            gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed,
        ):
            shutil.copyfileobj(BytesIO(content) if isinstance(content, bytes) else content, packed)
        return reference

    @contextmanager
    def open(self, reference: str) -> Iterator[IO[bytes]]:
        path = self._path(reference)
        try:
            if not path.stat().st_size:  # To gzip, an empty file is valid.
                raise EOFError
            with gzip.open(path) as file:
                yield cast(IO[bytes], file)
        except FileNotFoundError as error:
            raise StoreError(f"{path} is missing. Restore it from a backup.") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise StoreError(f"{path} is damaged. Restore it from a backup.") from error

    def _path(self, reference: str) -> Path:
        if not _NAME.fullmatch(reference):
            raise InputError(f"{reference!r} cannot name a blob.")
        return self.folder / f"{reference}.gz"
