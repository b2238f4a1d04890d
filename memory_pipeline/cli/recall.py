"""What `mem lookup` does. Agents call it after every failure, so it can start without click."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from memory_pipeline.cli import output
from memory_pipeline.errors import CheckFailedError, InputError
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.lessons.wording import advice, marked
from memory_pipeline.signatures import nothing_to_sign

_PATIENCE_SECONDS = 0.5


def plain_options(arguments: Sequence[str]) -> dict[str, Any] | None:
    """The options of an ordinary call. Anything else, such as a mistake, is left to click."""
    options: dict[str, Any] = {}
    words = iter(arguments)
    for word in words:
        name = word.removeprefix("--")
        if word in ("--json", "--similar"):
            options[name] = True
        elif word in ("--tool", "--file", "--project", "--floor") and (value := next(words, "")):
            options[name] = value
        else:
            return None
    try:
        return options | {"floor": float(options["floor"])} if "floor" in options else options
    except ValueError:
        return None


def recall(
    tool: str | None = None,
    file: str | None = None,
    floor: float | None = None,
    similar: bool = False,
    project: str | None = None,
) -> int:
    with Memory(project=project) as memory, given_output(file, patient=not tool) as given:
        is_listing = given is None and tool
        failure = None if is_listing else given or ""
        matches = memory.lookup(failure, tool=tool, floor=floor, similar=similar)
    output.warn(matches.degraded, "Degraded")
    if not (matches.signature or is_listing):
        output.note(str(nothing_to_sign()))
    elif not matches:
        output.note(
            *marked([output.nothing_found(memory.project, memory.projects(), "No known fix")])
        )
    answer = {name: getattr(matches, name) for name in ("signature", "matches", "degraded")}
    output.result(answer, lambda _: describe(matches))
    return 0 if matches else CheckFailedError.exit_status


def describe(matches: Iterable[Match]) -> Iterator[str]:
    for match in matches:
        lines = [*advice(match), f"Evidence: mem show {match.id} --project {match.project}"]
        yield from map(output.plain, marked(lines))


@contextmanager
def given_output(file: str | None, *, patient: bool = True) -> Iterator[IO[bytes] | None]:
    """A file, or else stdin unless that is a terminal or empty.

    Agents leave stdin open as a silent socket. Unless `patient`, that is no input.
    """
    if file is None and (sys.stdin is None or sys.stdin.isatty() or (not patient and _is_idle())):
        yield None
        return
    is_stdin = file in (None, "-")
    try:
        stream = open(sys.stdin.fileno() if is_stdin else str(file), "rb", closefd=not is_stdin)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    with stream:
        yield stream if file or stream.peek(1) else None


def _is_idle() -> bool:
    import select

    is_socket = stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode)
    return is_socket and not select.select([sys.stdin], [], [], _PATIENCE_SECONDS)[0]
