"""Read the lines of a history file that may be compressed or damaged."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.system.text import encoding_of

_SAMPLE_BYTES = 4096
_MAX_PARSE_TRIES = 1000


class HistoryFile:
    """A history file, with a list of the `damage` found while reading it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: list[str] = []

    def entries(self) -> Iterator[JsonFields]:
        """Yield the objects of a file of JSON Lines, and note how many lines are damaged."""
        torn = 0
        for line in filter(str.strip, self.lines()):
            try:
                yield JsonFields(json.loads(line))
            except (ValueError, RecursionError):
                torn += 1
                yield _appended_entry(line)
        if torn:
            self.damage.append(f"lines that are not JSON: {torn}")

    def lines(self) -> Iterator[str]:
        with self._open() as content:
            encoding = encoding_of(content.read(_SAMPLE_BYTES))
        with io.TextIOWrapper(self._open(), encoding, "replace") as text:
            try:
                yield from (line.removeprefix("\ufeff") for line in text)
            except OSError as error:
                self.damage.append(f"its end cannot be read: {error.strerror or error}")

    def _open(self) -> BinaryIO:
        if self.path.suffix != ".zst":
            return self.path.open("rb")
        import pyarrow  # Imported late: it is slow to load, and only this format needs it.

        return cast(BinaryIO, pyarrow.CompressedInputStream(self.path.open("rb"), "zstd"))


def _appended_entry(line: str) -> JsonFields:
    """Return the complete JSON object that was appended to a half-written line, if any."""
    decoder, line = json.JSONDecoder(), line.rstrip()
    for start in islice(re.finditer(r'\{"', line), _MAX_PARSE_TRIES):
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(line, start.start())
            if end == len(line):
                return JsonFields(value)
    return JsonFields(None)
