"""A quick test of whether a command may be the wrong form of any correction in a home.

It runs before every command, so it reads one small file a project, and opens no index. Each line
has the checksums of the words that one wrong form must have. Lines are only ever added: one that is
out of date costs a look at the index, and holds no text.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

from memory_pipeline.system.files import private_opener

_FILE = "triggers"


def add_triggers(folder: Path, wrong_forms: Sequence[str]) -> None:
    lines = {" ".join(sorted(_checksums(form))) for form in wrong_forms}
    if new := lines.difference(_lines(str(folder))):
        with open(folder / _FILE, "a", encoding="ascii", opener=private_opener) as file:
            file.write("".join(f"\n{line}" for line in sorted(new)))


def triggered_folders(indexes: Path, command: str) -> set[str]:
    """Return the names of the index folders that have a trigger for a command."""
    checksums = _checksums(command)
    return {
        name
        for name in (os.listdir(indexes) if os.path.isdir(indexes) else ())
        if any(checksums.issuperset(line.split()) for line in _lines(f"{indexes}/{name}"))
    }


def _checksums(text: str) -> set[str]:
    return {f"{crc32(word):x}" for word in re.findall(rb"\w+", text.encode(errors="replace"))}


def _lines(folder: str) -> list[str]:
    try:
        with open(f"{folder}/{_FILE}", "rb") as file:
            return file.read().decode(errors="replace").split("\n")[1:]
    except (FileNotFoundError, NotADirectoryError):
        return []
