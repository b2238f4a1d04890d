"""Run the installed commands, and measure them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click

BIN = Path(sys.executable).parent
MEM = str(BIN / "mem")


class TimedRun(NamedTuple):
    answer: Any
    seconds: float
    megabytes: float


def run(command: list[str], stdin: object = None) -> TimedRun:
    """Run a command in a new process, and return its JSON output, time and peak memory."""
    with tempfile.TemporaryFile("w+") as input_file, tempfile.TemporaryFile() as printed:
        json.dump(stdin, input_file)
        input_file.seek(0)
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=input_file, stdout=printed)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            raise click.ClickException(f"{command[:2]} failed.")
        printed.seek(0)
        unit = 2**20 if sys.platform == "darwin" else 2**10
        return TimedRun(json.loads(printed.read() or "null"), seconds, usage.ru_maxrss / unit)


def mem(*arguments: str) -> TimedRun:
    return run([MEM, *arguments, "--json"])
