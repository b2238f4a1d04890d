"""A stream's old events as gzip files beside it, which outlive the stream's own size cap."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain, takewhile
from pathlib import Path

from memory_pipeline.domain.errors import StoreError
from memory_pipeline.log import segments
from memory_pipeline.log.line import BadLineError, Entry, decode, encode
from memory_pipeline.log.stream import FileLog, timestamp
from memory_pipeline.system.files import sync, write_whole

_PATTERN = "*-*.jsonl.gz"


def every_entry(log: FileLog) -> Iterator[Entry]:
    """With those that are only in its archive by now."""
    return chain(archived(log), log.read(log.start()))


def archive(log: FileLog, before: float) -> int:
    """Copy the events from before a time, and drop the segments that hold no others."""
    with log.lock():
        last = max(map(_last_of, log.folder.glob(_PATTERN)), default=0)
        old = takewhile(lambda one: one.time < timestamp(before), log.read(log.start()))
        if new := [entry for entry in old if entry.seq > last]:
            last, content = new[-1].seq, gzip.compress(b"".join(map(encode, new)))
            write_whole(log.folder / f"{segments.sealed_name(new[0].seq, last)}.gz", content)
        sync(log.folder)  # The last to archive may have died before its file's name was safe.
        log.shrink_to(0, last)
        return len(new)


def archived(log: FileLog) -> Iterator[Entry]:
    """Those that the stream itself no longer has."""
    start = log.start().seq
    for file in sorted(log.folder.glob(_PATTERN)):
        yield from takewhile(lambda one: one.seq <= start, _entries(file))


def _entries(file: Path) -> list[Entry]:
    """All at once, because gzip's checksum comes last."""
    with suppress(gzip.BadGzipFile, EOFError, zlib.error, BadLineError):
        entries = list(map(decode, BytesIO(gzip.decompress(file.read_bytes()))))
        if entries and entries[-1].seq == _last_of(file):
            return entries
    raise StoreError(f"{file} is damaged. Restore it from a backup.")


def _last_of(file: Path) -> int:
    return int(file.name[13:25])
