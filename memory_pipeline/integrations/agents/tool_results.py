"""Read the output that an agent has cut short in its payload, and saved whole in a file."""

import os
import re
from collections.abc import Iterator

from memory_pipeline.memory.capture.command_line import analyze_command_line
from memory_pipeline.memory.capture.spool import Edit
from memory_pipeline.signatures.condenser import condense

# Of each end of the file. All of it must be judged well within the hook's deadline.
_END_BYTES = 4 << 20


def read_full_output(path: str, part: str, command: str) -> str | None:
    """Return the saved output, or else the `part` that was sent.

    `None` if the file is gone and the command's status is hidden, as behind a pipe: what was cut
    may be the only sign of a failure.
    """
    try:
        if os.path.isfile(path):
            return condense(_ends_of(path))
    except OSError:
        pass
    return None if analyze_command_line(command).followers else part


def _ends_of(path: str) -> bytes:
    with open(path, "rb") as file:
        head, size = file.read(_END_BYTES), os.fstat(file.fileno()).st_size
        if size <= 2 * _END_BYTES:
            return head + file.read(_END_BYTES)
        file.seek(size - _END_BYTES)
        return head + b"\n" + file.read(_END_BYTES)


_FILE = r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)$"


def edits_in_patch(patch: str) -> Iterator[Edit]:
    """Yield the edits of a text that starts with `*** Begin Patch`."""
    _, *parts = re.split(_FILE, patch)
    for verb, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        old, new = split_diff(body)
        yield Edit(path.strip(), None if verb == "Add" else old, None if verb == "Delete" else new)


def split_diff(hunks: str) -> tuple[str, str]:
    """Return the lines of a diff's hunks as they were, and as they are now."""
    lines = hunks.splitlines()
    old, new = (
        "\n".join(line[1:] for line in lines if line.startswith((sign, " "))) for sign in "-+"
    )
    return old, new
