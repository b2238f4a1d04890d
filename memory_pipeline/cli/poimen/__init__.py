"""The `poimen` program: its entry point, and a module for each command or family of commands."""

import sys

from memory_pipeline.cli.programs import POIMEN, run_and_exit


def main() -> None:
    run_and_exit(lambda: POIMEN.run(sys.argv[1:]))
