"""How far a stream was acknowledged. By this, a log that was cut is told from a write that was.

The number is written after the events are on the disk, and is not synced itself. So it may be too
low or missing after a power cut, and is never too high.
"""

import os
import re
from binascii import crc32
from contextlib import suppress
from pathlib import Path

from memory_pipeline.files import private_opener

ACKNOWLEDGED = "acknowledged"


def last_acknowledged(folder: Path) -> int:
    """An event that the stream must have. 0 if none is known."""
    with suppress(FileNotFoundError):
        content = (folder / ACKNOWLEDGED).read_bytes()
        if (digits := re.match(rb"\d{12}", content)) and content == _encode(int(digits[0])):
            return int(digits[0])
    return 0


def note_acknowledged(folder: Path, seq: int) -> None:
    """The events are safe already, so a fault here must not fail their write."""
    with suppress(OSError):
        descriptor = private_opener(str(folder / ACKNOWLEDGED), os.O_WRONLY | os.O_CREAT)
        try:
            os.ftruncate(descriptor, os.pwrite(descriptor, _encode(seq), 0))
        finally:
            os.close(descriptor)


def _encode(seq: int) -> bytes:
    """With a checksum, because readers take no lock and the file is written in place."""
    digits = b"%012d" % seq
    return b"%s %08x\n" % (digits, crc32(digits))
