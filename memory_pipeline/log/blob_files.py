"""All the blobs of a folder, by the files that hold them: one to a gzip file, or many to a zip."""

import gzip
import zlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from memory_pipeline.domain.errors import StoreError


def blob_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*/**/*.gz"), *folder.glob("*/archive-*.zip")])


def read_blobs(file: Path, folder: Path) -> dict[str, bytes]:
    """By their references."""
    try:
        if file.suffix == ".gz":
            packed = {file.relative_to(folder).as_posix(): file.read_bytes()}
        else:
            with ZipFile(file) as archive:
                packed = {name: archive.read(name) for name in archive.namelist()}
        if not (packed and all(packed.values())):  # To gzip and zip, nothing at all is valid.
            raise EOFError
        return {name.removesuffix(".gz"): gzip.decompress(one) for name, one in packed.items()}
    except (gzip.BadGzipFile, BadZipFile, EOFError, RuntimeError, ValueError, zlib.error) as error:
        raise StoreError(f"{file} is damaged. Restore it from a backup.") from error


def packed(file: Path, blobs: Mapping[str, bytes]) -> bytes:
    """The bytes of a file of that kind that holds these blobs."""
    members = {f"{name}.gz": gzip.compress(one, 3, mtime=0) for name, one in blobs.items()}
    if file.suffix == ".gz":
        [only] = members.values()
        return only
    with ZipFile(content := BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()
