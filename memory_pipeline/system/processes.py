"""Run a long-lived program that cannot outlive us, even if we are killed.

The program runs under this file, as a script in a process group of its own. The script waits on a
pipe from us; when that closes, for whatever reason, it ends the whole group.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_GRACE_SECONDS = 15


@contextmanager
def tethered(
    command: Sequence[str], *, env: Mapping[str, str], cwd: Path, output: BinaryIO
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command for the length of the block. The process ends when the command does."""
    with subprocess.Popen(
        [sys.executable, "-I", __file__, *command],
        env=env,
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    ) as process:
        yield process


def _watch(command: Sequence[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        child.kill()

    threading.Thread(target=end_with_parent, daemon=True).start()
    child.wait()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _watch(sys.argv[1:])
