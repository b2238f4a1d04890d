"""The figures of each measure, as JSON and as lines of text."""

import os
import platform
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from benchmarks.peers.bench import Figure


class Result(msgspec.Struct):
    finished: str
    machine: str
    figures: list[Figure]


def read_results(file: Path) -> dict[str, Result]:
    return msgspec.json.decode(file.read_bytes(), type=dict[str, Result]) if file.exists() else {}


def save_result(file: Path, measure: str, figures: list[Figure]) -> None:
    """Replace one measurement's figures in the results file, keeping the others."""
    result = Result(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), _machine(), figures)
    content = msgspec.json.encode(read_results(file) | {measure: result})
    file.write_bytes(msgspec.json.format(content))


def format_value(value: float, unit: str) -> str:
    """Format a value with its unit. Without a unit, it is a score from 0 to 1."""
    if not unit:
        return f"{value:.3f}"
    return f"{value:,.{0 if value >= 100 else 1}f}{'' if unit == '%' else ' '}{unit}"


def describe(figure: Figure) -> str:
    values = (
        f"{name}: {format_value(value, figure.unit)}" for name, value in figure.values.items()
    )
    return f"{figure.name:38}{'   '.join(values)}"


def _machine() -> str:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].partition("\n")[0]
    return (
        f"{platform.system()}, {os.cpu_count()} x {processor}, Python {platform.python_version()}"
    )
