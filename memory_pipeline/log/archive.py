"""A stream's old events as gzip files beside it, which outlive the stream's own size cap."""

import gzip
import zlib
from collections.abc import Iterator
from itertools import takewhile

from memory_pipeline.errors import StoreError
from memory_pipeline.files import write_whole
from memory_pipeline.log import segments
from memory_pipeline.log.line import BadLineError, Entry, decode, encode
from memory_pipeline.log.stream import FileLog, timestamp

_PATTERN = "*-*.jsonl.gz"


def archive(log: FileLog, before: float) -> int:
    """Copy the events from before a time, and drop the segments that hold no others."""
    with log.lock():
        last = max((int(file.name[13:25]) for file in log.folder.glob(_PATTERN)), default=0)
        old = takewhile(lambda one: one.time < timestamp(before), log.read(log.start()))
        if new := [entry for entry in old if entry.seq > last]:
            last, content = new[-1].seq, gzip.compress(b"".join(map(encode, new)))
            write_whole(log.folder / f"{segments.sealed_name(new[0].seq, last)}.gz", content)
        log.shrink_to(0, last)
        return len(new)


def archived(log: FileLog) -> Iterator[Entry]:
    """Those that the stream itself no longer has."""
    start = log.start().seq
    for file in sorted(log.folder.glob(_PATTERN)):
        try:
            with gzip.open(file) as lines:
                yield from takewhile(lambda one: one.seq <= start, map(decode, lines))
        except (gzip.BadGzipFile, EOFError, zlib.error, BadLineError) as error:
            raise StoreError(f"{file} is damaged. Restore it from a backup.") from error
