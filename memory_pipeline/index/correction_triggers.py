"""A fast pre-check of whether a command may match any stored correction.

The check runs before every command, so it reads one small file for each project and opens no index.
Each line has the checksums of the words that one known-wrong command must contain. Lines are only
appended: a stale one costs an index look-up, and reveals no text.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

from memory_pipeline.system.files import private_opener

_FILE = "triggers"


def add_triggers(folder: Path, wrong_forms: Sequence[str]) -> None:
    """Append the word checksums of known-wrong commands to an index's `triggers` file."""
    lines = {" ".join(sorted(_checksums(form))) for form in wrong_forms}
    if new := lines.difference(_read_triggers(str(folder))):
        with open(folder / _FILE, "a", encoding="ascii", opener=private_opener) as file:
            file.write("".join(f"\n{line}" for line in sorted(new)))


def triggered_folders(indexes: Path, command: str) -> set[str]:
    """Return the index folders' names in which a known-wrong command may match `command`."""
    checksums = _checksums(command)
    return {
        name
        for name in (os.listdir(indexes) if os.path.isdir(indexes) else ())
        if any(checksums.issuperset(line.split()) for line in _read_triggers(f"{indexes}/{name}"))
    }


def _checksums(text: str) -> set[str]:
    return {f"{crc32(word):x}" for word in re.findall(rb"\w+", text.encode(errors="replace"))}


def _read_triggers(folder: str) -> list[str]:
    try:
        with open(f"{folder}/{_FILE}", "rb") as file:
            return file.read().decode(errors="replace").split("\n")[1:]
    except (FileNotFoundError, NotADirectoryError):
        return []
