"""The `mem` program: its entry point, and a module for each command or family of commands.

This module is part of the thin client, so at the top it imports nothing else: see `resident`.
"""

import os
import sys

from memory_pipeline.resident import COMMANDS
from memory_pipeline.resident.client import run_in_resident


def main() -> None:
    """Run the command line in the resident process if possible, and otherwise in this one."""
    arguments = sys.argv[1:]
    is_served = bool(arguments) and arguments[0] in COMMANDS
    if is_served and (status := run_in_resident(arguments)) is not None:
        os._exit(status)  # The output is flushed, so skip the interpreter's cleanup.
    try:
        from memory_pipeline.cli.programs import run_and_exit

        run_and_exit(lambda: _run_in_this_process(arguments, is_served))
    finally:
        if arguments[:1] == ["hook"]:
            os._exit(0)  # Any other status is an error to the agent, and may block it.


def _run_in_this_process(arguments: list[str], is_served: bool) -> int:
    from memory_pipeline.cli.programs import MEM

    if not is_served or {"-h", "--help"} & set(arguments):
        return MEM.run(arguments)
    from memory_pipeline.cli.resident_fallback import run_without_resident

    return run_without_resident(arguments)
