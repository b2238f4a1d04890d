"""The copies that are in no stream, blob or index: clear those that are ours, and list the rest."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

from memory_pipeline.memory.purge.secret import Secret
from memory_pipeline.memory.store import Store

_COPIES = {"blobs": ["trees/*", "imported/*", "**/.*.tmp"], "log": ["**/torn-*", "**/.*.tmp"]}
_DERIVED = {"index": ["*.json", ".*.tmp"], "vault": ["**/.*.tmp"]}
_JOURNALS = "*.log", "*.log.*", "prefect/*.log", "spool/*.json", "spool/.*.tmp"
_BLOCK, _OVERLAP = 16 << 20, 1 << 20
_ROWS = 2000


def delete_copies(store: Store, secret: Secret) -> None:
    """Nothing depends on these files."""
    for area, patterns in (_COPIES | _DERIVED).items():
        for file in _holding(_matching(store.folder(area), patterns), secret):
            file.unlink(missing_ok=True)


def overwrite_journals(home: Path, secret: Secret) -> None:
    """In place, since a running process may be appending to them."""
    for path in _holding(_matching(home, _JOURNALS), secret):
        with suppress(FileNotFoundError), open(path, "r+b") as file:
            content = secret.starred(file.read())
            file.seek(0)
            file.write(content)


def still_holding(folders: Iterable[Path], secret: Secret) -> list[Path]:
    """In their bytes, or in their names below the folder."""
    found: set[Path] = set()
    for folder in folders:
        files = [Path(top, name) for top, _, names in os.walk(folder) for name in names]
        found.update(_holding(files, secret))
        found.update(file for file in files if secret.is_in(bytes(file.relative_to(folder))))
    return sorted(found)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


def _holding(files: Iterable[Path], secret: Secret) -> Iterator[Path]:
    for path in files if secret.texts else ():
        with suppress(FileNotFoundError):
            if path.is_file() and any(map(secret.is_in, _contents(path))):
                yield path


def _contents(path: Path) -> Iterator[bytes]:
    """A file's bytes and, as far as it can be unpacked, what is compressed in them."""
    with open(path, "rb") as file:
        yield from _blocks(file)
    if path.suffix == ".gz":
        with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(path) as packed:
            yield from _blocks(packed)
    elif path.suffix == ".parquet":
        yield from _columns(path)


def _blocks(file: BufferedIOBase) -> Iterator[bytes]:
    block = b""
    while more := file.read(_BLOCK):
        yield (block := block[-_OVERLAP:] + more)


def _columns(path: Path) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException, OSError), pq.ParquetFile(path) as table:
        for batch in table.iter_batches(_ROWS):
            buffers = (buffer for column in batch.columns for buffer in column.buffers())
            yield from (buffer.to_pybytes() for buffer in buffers if buffer)
