"""Read the output that an agent has cut short in its payload, and saved whole in a file."""

import os

from memory_pipeline.memory.capture.invocations import invocation
from memory_pipeline.signatures.condenser import condense

# Of each end of the file. All of it must be judged well within the hook's deadline.
_END_BYTES = 4 << 20


def whole_output(path: str, part: str, command: str) -> str | None:
    """Return the saved output, or else the `part` that was sent.

    `None` if the file is gone and the command's status is hidden, as behind a pipe: what was cut
    may be the only sign of a failure.
    """
    try:
        if os.path.isfile(path):
            return condense(_ends_of(path))
    except OSError:
        pass
    return None if invocation(command).followers else part


def _ends_of(path: str) -> bytes:
    with open(path, "rb") as file:
        head, size = file.read(_END_BYTES), os.fstat(file.fileno()).st_size
        if size <= 2 * _END_BYTES:
            return head + file.read(_END_BYTES)
        file.seek(size - _END_BYTES)
        return head + b"\n" + file.read(_END_BYTES)
