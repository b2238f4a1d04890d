"""Read the parts of agents' tool results that need decoding: saved long outputs, and patches."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from memory_pipeline.memory.capture.command_line import analyze_command_line
from memory_pipeline.memory.capture.spool import Edit
from memory_pipeline.signatures.condenser import condense

# How much is read from each end of a saved output, to stay well within the hook's deadline.
_END_BYTES = 4 << 20


_PATCH_FILE_HEADER = r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)$"


def read_full_output(path: str, part: str, command: str) -> str | None:
    """Return the output saved at `path`, condensed, or else the truncated `part` the agent sent.

    Return `None` if the file is gone and the command's status is hidden, as behind a pipe: the
    missing text may be the only sign of a failure.
    """
    with suppress(OSError):
        if os.path.isfile(path):
            return condense(_read_head_and_tail(path))
    return None if analyze_command_line(command).followers else part


def edits_in_patch(patch: str) -> Iterator[Edit]:
    """Yield the file edits in a patch of the `*** Begin Patch` format."""
    _, *parts = re.split(_PATCH_FILE_HEADER, patch)
    for verb, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        old, new = split_diff(body)
        yield Edit(path.strip(), None if verb == "Add" else old, None if verb == "Delete" else new)


def split_diff(hunks: str) -> tuple[str, str]:
    """Return the old text and the new text of a diff's hunks."""
    lines = hunks.splitlines()
    old = "\n".join(line[1:] for line in lines if line.startswith(("-", " ")))
    new = "\n".join(line[1:] for line in lines if line.startswith(("+", " ")))
    return old, new


def _read_head_and_tail(path: str) -> bytes:
    with open(path, "rb") as file:
        head, size = file.read(_END_BYTES), os.fstat(file.fileno()).st_size
        if size <= 2 * _END_BYTES:
            return head + file.read(_END_BYTES)
        file.seek(size - _END_BYTES)
        return head + b"\n" + file.read(_END_BYTES)
