"""The thin client, which sends a command line to the resident process and prints the reply.

On each connection the process sends `READY`, the client sends its key and one request, and the
process replies and closes. A client that times out waiting for `READY` has sent nothing, so it can
run the command itself without the command running twice.
"""

import _socket  # Importing `socket` would take as long as all the rest of a hook.
import marshal
import os
import select
import stat
import sys
import time

from memory_pipeline.config.home import default_home
from memory_pipeline.resident.record import ResidentRecord, read_record, this_installation

STDIN = "-"

# A command with a larger or slower input runs in its own process, so it blocks no other client.
_MAX_INPUT_BYTES = 1 << 20
_MAX_INPUT_SECONDS = 0.25


READY = b"+"
DONE, NEEDS_INPUT, DECLINED = "done", "needs input", "declined"
_READY_SECONDS = 0.5
_REPLY_SECONDS = 10.0
_HOOK_REPLY_SECONDS = 3.5  # Just over the hook's own deadline.


def run_in_resident(arguments: list[str]) -> int | None:
    """Run a command in the resident process. Return its status, or `None` if it was not run."""
    if not (record := _usable_record()):
        return None
    inputs, is_hook = ClientInputs(), arguments[0] == "hook"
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
    """Prompt the resident process to do the hooks' queued work. Return whether it was reached."""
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


def send_request(
    record: ResidentRecord, arguments: list[str], inputs: dict[str, bytes]
) -> "tuple[str, Sequence[Any]]":
    """Send one request, and return the reply: `DONE`, `NEEDS_INPUT` or `DECLINED`, and its data."""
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
        # The agent has waited long enough for its hook, so do not run it again.
        return (DONE, (0, "", "")) if is_hook and is_sent else (DECLINED, ())
    except (OSError, EOFError, ValueError):
        return DECLINED, ()
    finally:
        connection.close()
    return kind, detail


class ClientInputs:
    """The files and stdin that a thin client reads for a command, with the caller's permissions."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._taken_from_stdin = bytearray()

    def read(self, name: str) -> bool:
        """Read a file, or stdin, into `contents`. Return whether all of it could be read."""
        content = self._taken_from_stdin if name == STDIN else bytearray()
        try:
            if name == STDIN:
                is_whole = _read_to_end(0, content)
            elif is_whole := stat.S_ISREG(os.stat(name).st_mode):
                with open(name, "rb", buffering=0) as file:
                    is_whole = _read_to_end(file.fileno(), content)
        except (OSError, ValueError):
            return False
        self.contents[name] = bytes(content)
        return is_whole

    def restore_stdin(self) -> None:
        """Put back what was read from stdin, so that the command can read it in this process."""
        if not (taken := bytes(self._taken_from_stdin)):
            return
        if stat.S_ISREG(os.fstat(0).st_mode):
            os.lseek(0, -len(taken), os.SEEK_CUR)
            return
        # Imported late: the usual path of the thin client does not need it.
        from threading import Thread

        rest, (reader, writer) = os.dup(0), os.pipe()
        os.dup2(reader, 0)
        os.close(reader)
        Thread(target=_relay, args=(taken, rest, writer), daemon=True).start()


def _read_to_end(descriptor: int, content: bytearray) -> bool:
    """Append a descriptor's data to `content`. Return `False` if it is too large or too slow."""
    deadline = time.monotonic() + _MAX_INPUT_SECONDS
    while len(content) <= _MAX_INPUT_BYTES:
        if not select.select([descriptor], [], [], max(0, deadline - time.monotonic()))[0]:
            return False
        if not (chunk := os.read(descriptor, 1 << 16)):
            return True
        content += chunk
    return False


def _relay(chunk: bytes, source: int, sink: int) -> None:
    """Write `chunk` to `sink`, and then copy the rest of `source` to it."""
    with open(sink, "wb") as pipe:
        while chunk:
            pipe.write(chunk)
            pipe.flush()
            chunk = os.read(source, 1 << 16)


TYPE_CHECKING = False  # `typing` is as slow to import.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def _usable_record() -> ResidentRecord | None:
    record = read_record(default_home())
    has_streams = sys.stdin and sys.stdout and sys.stderr
    if record and has_streams and record.installation == this_installation() and record.is_own():
        return record
    return None


def _request(arguments: list[str], inputs: dict[str, bytes]) -> bytes:
    terminals = [os.isatty(descriptor) for descriptor in (0, 1, 2)]
    return marshal.dumps((arguments, os.getcwd(), dict(os.environ), terminals, inputs))


def _print_result(status: int, stdout: str, stderr: str) -> int:
    try:
        for stream, text in ((sys.stderr, stderr), (sys.stdout, stdout)):
            stream.buffer.write(text.encode(stream.encoding, "backslashreplace"))
            stream.buffer.flush()
    except BrokenPipeError:
        return 141
    except OSError as error:
        print(f"Error: Cannot print the answer: {error.strerror}.", file=sys.stderr)
        return 3
    return status
