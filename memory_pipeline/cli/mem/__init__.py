"""`mem`. The commands that agents call most go to the resident process, if there is one."""

import os
import sys

from memory_pipeline.resident import COMMANDS
from memory_pipeline.resident.client import run_in_resident


def main() -> None:
    arguments = sys.argv[1:]
    is_served = bool(arguments) and arguments[0] in COMMANDS
    if is_served and (status := run_in_resident(arguments)) is not None:
        os._exit(status)  # All is printed, and nothing is open.
    from memory_pipeline.cli import programs

    try:
        programs.run_and_exit(lambda: _run_here(arguments, is_served))
    finally:
        if arguments[:1] == ["hook"]:
            os._exit(0)  # Any other status is an error to the agent, and may block it.


def _run_here(arguments: list[str], is_served: bool) -> int:
    from memory_pipeline.cli.mem_commands import group

    if not is_served or {"-h", "--help"} & set(arguments):
        return group.status(arguments)
    from memory_pipeline.cli.resident_fallback import catch_up, hand_over_to_resident

    catch_up()
    status = group.status(arguments)
    hand_over_to_resident()
    return status


if __name__ == "__main__":
    main()
