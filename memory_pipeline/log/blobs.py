"""Blob storage: one gzip file for each blob, and zip archives of old blobs."""

import gzip
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, cast
from zipfile import ZIP_STORED, BadZipFile, ZipFile

from memory_pipeline.domain.errors import InputError, StoreError, damaged_file_error, disk_faults
from memory_pipeline.system.files import atomic_writer, locked

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


class FileBlobs:
    """A `BlobStore` in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, name: str, content: bytes | IO[bytes]) -> str:
        # Not a hash of the content, which would let a guess at an erased secret be confirmed.
        reference = f"{name}-{os.urandom(4).hex()}"
        with (
            disk_faults(),
            atomic_writer(self._path(reference)) as file,
            gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed,
        ):
            shutil.copyfileobj(BytesIO(content) if isinstance(content, bytes) else content, packed)
        return reference

    @contextmanager
    def open(self, reference: str) -> Iterator[IO[bytes]]:
        path = self._path(reference)
        try:
            with self._open_packed(path) as packed:
                if not packed.read(1):  # gzip would accept an empty file.
                    raise EOFError
                packed.seek(0)
                with gzip.open(packed) as file:
                    yield cast(IO[bytes], file)
        except FileNotFoundError as error:
            raise StoreError(f"{path} is missing. Restore it from a backup.") from error
        except (gzip.BadGzipFile, BadZipFile, EOFError, zlib.error) as error:
            raise damaged_file_error(path) from error

    def archive(self, before: float) -> int:
        """Move the blobs written before a time into zip files, and return how many moved."""
        count = 0
        with disk_faults():
            for group in filter(Path.is_dir, self.folder.glob("*")):
                with locked(group / ".lock"):
                    count += self._archive(group, before)
        return count

    def _archive(self, group: Path, before: float) -> int:
        if old := [path for path in sorted(group.rglob("*.gz")) if path.stat().st_mtime < before]:
            name = group / f"archive-{os.urandom(4).hex()}.zip"
            with (
                atomic_writer(name) as file,
                ZipFile(file, "w", strict_timestamps=False) as archive,
            ):
                for path in old:
                    archive.write(path, path.relative_to(self.folder))
        for path in old:
            path.unlink()
            with suppress(OSError):  # Stops at the first folder that is not empty.
                os.removedirs(path.parent)
        return len(old)

    def _open_packed(self, path: Path) -> IO[bytes]:
        """Open a blob's gzip bytes, from its own file or else from a zip archive."""
        # An archive is complete before its blobs are deleted, so one of the two always exists.
        with suppress(FileNotFoundError):
            return open(path, "rb")
        name, damaged = path.relative_to(self.folder), None
        for file in (self.folder / name.parts[0]).glob("archive-*.zip"):
            try:
                with suppress(KeyError):
                    return _member(file, name.as_posix())
            except (BadZipFile, RuntimeError, ValueError):
                damaged = file  # Another archive may be the one that has it.
        raise damaged_file_error(damaged) if damaged else FileNotFoundError(path)

    def _path(self, reference: str) -> Path:
        if not _NAME.fullmatch(reference):
            raise InputError(f"{reference!r} cannot name a blob.")
        return self.folder / f"{reference}.gz"


def blob_files(folder: Path) -> list[Path]:
    """Return the gzip files and zip archives that hold a folder's blobs."""
    return sorted([*folder.glob("*/**/*.gz"), *folder.glob("*/archive-*.zip")])


def read_blobs(file: Path, folder: Path) -> dict[str, bytes]:
    """Return the content of each blob in a gzip file or a zip archive, by reference."""
    try:
        if file.suffix == ".gz":
            packed = {file.relative_to(folder).as_posix(): file.read_bytes()}
        else:
            with ZipFile(file) as archive:
                packed = {name: archive.read(name) for name in archive.namelist()}
        if not (packed and all(packed.values())):  # gzip and zip accept empty input.
            raise EOFError
        return {name.removesuffix(".gz"): gzip.decompress(blob) for name, blob in packed.items()}
    except (gzip.BadGzipFile, BadZipFile, EOFError, RuntimeError, ValueError, zlib.error) as error:
        raise damaged_file_error(file) from error


def pack_blobs(file: Path, blobs: Mapping[str, bytes]) -> bytes:
    """Return the bytes of a gzip file or a zip archive, by `file`'s suffix, with these blobs."""
    members = {f"{name}.gz": gzip.compress(blob, 3, mtime=0) for name, blob in blobs.items()}
    if file.suffix == ".gz":
        [only] = members.values()
        return only
    with ZipFile(content := BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def _member(file: Path, name: str) -> IO[bytes]:
    with ZipFile(file) as archive:
        member = archive.getinfo(name)
        if member.compress_type != ZIP_STORED or member.header_offset < 0:
            raise BadZipFile
        return archive.open(member)
