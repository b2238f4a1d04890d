"""Print results for people or as JSON. Everything else goes to stderr."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO, TypeVar

from memory_pipeline.system import progress

T = TypeVar("T")

mode = {"json": False, "debug": False}

# Stored text must not be able to steer the terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STYLE = r"\x1b\[[\d;]*m"


def result(value: T, describe: Callable[[T], Iterable[str]]) -> None:
    """Print a result: its fields as JSON, or the lines that describe it."""
    if mode["json"]:
        import json

        print(json.dumps(value, default=_fields), flush=True)
    else:
        for line in describe(value):
            _echo(line, sys.stdout)


def say(line: str = "") -> None:
    """Print a line of commentary, which `--json` moves to stderr."""
    _echo(line, sys.stderr if mode["json"] else sys.stdout)


def note(message: str) -> None:
    _echo(plain(message), sys.stderr)


def warn(messages: Iterable[str], label: str = "Warning") -> None:
    for message in messages:
        _echo(f"{styled(f'{label}:', fg='yellow')} {plain(message)}", sys.stderr)


def error(message: str, status: int) -> int:
    _echo(f"{styled('Error:', fg='red')} {plain(message)}", sys.stderr)
    result({"error": message}, lambda _: ())
    return status


def plain(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def styled(text: str, **style: Any) -> str:
    import click

    return click.style(plain(text), **style)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def columns(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """A table whose first row is its head."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        yield line if number else styled(line, bold=True)


def location(source: str, lines: tuple[int, int]) -> str:
    """Return `source:first-last`. A correction names its file, in which it has no lines."""
    from memory_pipeline.domain.records import CORRECTION

    has_lines = source and not source.startswith(CORRECTION)
    return f"{source}:{lines[0]}-{lines[1]}" if has_lines else source


def nothing_found(project: str, known: Iterable[str], verdict: str = "Nothing found") -> str:
    from memory_pipeline.config.projects.names import GLOBAL

    others = [name for name in known if name not in (project, GLOBAL)]
    searched = project if project == GLOBAL else f"{project} or {GLOBAL}"
    elsewhere = (
        f"Other projects: {', '.join(others)}." if others else "There are no other projects."
    )
    return f"{verdict} in project {searched}. {elsewhere}"


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the stages' progress, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    stages: dict[str, TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            stages[stage] = bars.add_task(stage)
        bars.update(stages[stage], completed=done, total=total)

    with bars, progress.listening(advance):
        yield


def _fields(value: Any) -> dict[str, Any]:
    names = getattr(value, "__struct_fields__", None)
    return {name: getattr(value, name) for name in names} if names else vars(value)


def _echo(line: str, stream: TextIO) -> None:
    colour = stream.isatty() and not os.environ.get("NO_COLOR")
    print(line if colour else re.sub(_STYLE, "", line), file=stream, flush=True)
