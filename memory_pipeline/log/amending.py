"""Put amended lines in the place of the originals, in every file of a stream."""

import gzip
from collections.abc import Iterable
from io import BytesIO

from memory_pipeline.log.line import Entry, decode, encode
from memory_pipeline.log.stream import FileLog
from memory_pipeline.system.files import write_whole


def amend(log: FileLog, entries: Iterable[Entry]) -> None:
    """Can be repeated. The newest file goes first, so that no event outlives what it refers to."""
    lines = {entry.chain: encode(entry) for entry in entries}
    with log.lock():
        log.head()
        for path in sorted(log.folder.glob("*.jsonl*"), reverse=True):
            is_packed, mode = path.suffix == ".gz", path.stat().st_mode
            old = gzip.decompress(path.read_bytes()) if is_packed else path.read_bytes()
            new = b"".join(lines.get(decode(line).chain, line) for line in BytesIO(old))
            if new != old:
                write_whole(path, gzip.compress(new) if is_packed else new)
                path.chmod(mode)
