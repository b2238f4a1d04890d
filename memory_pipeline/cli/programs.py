"""How a command's process ends, whatever happens to it."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from memory_pipeline.cli import output
from memory_pipeline.domain.errors import PoimenError, first_line

_PIPE_CLOSED = 128 + signal.SIGPIPE


def run_and_exit(command: Callable[[], int]) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Unwinding on these signals, as on Ctrl-C, stops the servers and clears work in progress.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, _interrupt)
    status = run_reporting_errors(command)
    gc.freeze()  # Spares the interpreter a last collection over every module that was loaded.
    sys.exit(status)


def _interrupt(number: int, frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def run_reporting_errors(command: Callable[[], int]) -> int:
    """Run a command, report its error if it has one, and return its exit status."""
    try:
        status = command()
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as interrupt:
        return 128 + int(interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if output.mode["debug"]:
            raise
        if isinstance(error, PoimenError):
            return output.error(str(error), error.exit_status)
        cause = f"{type(error).__name__}: {first_line(error)}"
        return output.error(f"{cause}.\nRun `mem verify`; --debug shows where it happened.", 3)
