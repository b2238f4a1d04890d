"""How far a stream was acknowledged: what tells a log that lost its end from an unfinished write.

The position is written after the events are on the disk, and is not synced itself. So it may be
behind or missing after a power cut, and is never ahead.
"""

import os
import re
from binascii import crc32
from contextlib import suppress
from pathlib import Path

from memory_pipeline.log.line import START, Position
from memory_pipeline.system.files import private_opener

ACKNOWLEDGED = "acknowledged"

_NOTE = re.compile(rb"(\d{12}) ([0-9a-f]{64}) ")


def last_acknowledged(folder: Path) -> Position:
    """A position that the stream must reach."""
    with suppress(FileNotFoundError):
        content = (folder / ACKNOWLEDGED).read_bytes()
        if fields := _NOTE.match(content):
            position = Position(int(fields[1]), fields[2].decode())
            return position if content == _encode(position) else START
    return START


def note_acknowledged(folder: Path, position: Position) -> None:
    """The events are safe already, so a fault here must not fail their write."""
    with suppress(OSError):
        descriptor = private_opener(str(folder / ACKNOWLEDGED), os.O_WRONLY | os.O_CREAT)
        try:
            os.ftruncate(descriptor, os.pwrite(descriptor, _encode(position), 0))
        finally:
            os.close(descriptor)


def _encode(position: Position) -> bytes:
    """With a checksum, because readers take no lock and the file is written in place."""
    fields = f"{position.seq:012d} {position.chain}".encode()
    return b"%s %08x\n" % (fields, crc32(fields))
