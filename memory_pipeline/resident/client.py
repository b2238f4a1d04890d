"""The thin client, which has the resident process run a command.

On each connection the process sends `READY`, the client sends its key and one request, and the
process replies and closes. A client that waits in vain for `READY` has sent nothing, so it can run
the command itself without its being run twice.
"""

import _socket  # `socket` adds enums to this, and takes as long to import as the rest of a hook.
import marshal
import os
import sys

from memory_pipeline.config.home import default_home
from memory_pipeline.resident.inputs import STDIN, Inputs
from memory_pipeline.resident.record import Record, read_record, this_installation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

READY = b"+"
DONE, NEEDS_INPUT, DECLINED = "done", "needs input", "declined"

_READY_SECONDS = 0.5
_REPLY_SECONDS = 10.0
_HOOK_REPLY_SECONDS = 3.5  # Just over the hook's own deadline.


def run_in_resident(arguments: list[str]) -> int | None:
    """Print a command's output, and return its status. `None` if it must run in this process."""
    if not (record := _usable_record()):
        return None
    inputs, is_hook = Inputs(), arguments[0] == "hook"
    try:
        wanted = STDIN if is_hook else None
        while wanted is None or inputs.read(wanted):
            kind, detail = send_request(record, arguments, inputs.contents)
            if kind == DONE:
                status = _print_result(*detail)
                return 0 if is_hook else status
            if kind == DECLINED:
                break
            wanted = detail[0]
    except KeyboardInterrupt:
        return 0 if is_hook else 130
    inputs.restore_stdin()
    return None


def wake_resident() -> bool:
    """Send an empty hook event without waiting, so that the process does what hooks have left."""
    if not (record := _usable_record()):
        return False
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(_READY_SECONDS)
        connection.connect(record.address)
        connection.sendall(record.key + _request(["hook"], {STDIN: b""}))
    except OSError:
        return False
    finally:
        connection.close()
    return True


def _usable_record() -> Record | None:
    record = read_record(default_home())
    has_streams = sys.stdin and sys.stdout and sys.stderr
    if record and has_streams and record.installation == this_installation() and record.is_own():
        return record
    return None


def send_request(
    record: Record, arguments: list[str], inputs: dict[str, bytes]
) -> "tuple[str, Sequence[Any]]":
    """Return the kind of the process's reply, and the rest of it."""
    connection = _socket.socket(_socket.AF_UNIX)
    is_hook, is_sent = arguments[0] == "hook", False
    try:
        connection.settimeout(_READY_SECONDS)
        connection.connect(record.address)
        if connection.recv(1) != READY:
            return DECLINED, ()
        connection.settimeout(_HOOK_REPLY_SECONDS if is_hook else _REPLY_SECONDS)
        connection.sendall(record.key + _request(arguments, inputs))
        connection.shutdown(_socket.SHUT_WR)
        is_sent = True
        kind, *detail = marshal.loads(b"".join(iter(lambda: connection.recv(1 << 16), b"")))
    except TimeoutError:
        # An agent that has waited this long for its hook is not kept for a second try.
        return (DONE, (0, "", "")) if is_hook and is_sent else (DECLINED, ())
    except (OSError, EOFError, ValueError):
        return DECLINED, ()
    finally:
        connection.close()
    return kind, detail


def _request(arguments: list[str], inputs: dict[str, bytes]) -> bytes:
    terminals = [os.isatty(descriptor) for descriptor in (0, 1, 2)]
    return marshal.dumps((arguments, os.getcwd(), dict(os.environ), terminals, inputs))


def _print_result(status: int, printed: str, complaints: str) -> int:
    try:
        for stream, text in ((sys.stderr, complaints), (sys.stdout, printed)):
            stream.buffer.write(text.encode(stream.encoding, "backslashreplace"))
            stream.buffer.flush()
    except BrokenPipeError:
        return 141
    except OSError as error:
        print(f"Error: Cannot print the answer: {error.strerror}.", file=sys.stderr)
        return 3
    return status
