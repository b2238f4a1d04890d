"""`mem run`, `mem capture` and `mem resolve`."""

import errno
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import click

from memory_pipeline import users_environment
from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.inputs import open_command_output
from memory_pipeline.cli.mem.lookup import describe_matches
from memory_pipeline.cli.output import count, plain
from memory_pipeline.config.locations import find_home, hook_folder
from memory_pipeline.domain.errors import PoimenError, first_line
from memory_pipeline.memory.capture.spool import Spool
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.formatting import mark_lines
from memory_pipeline.memory.lessons.results import Captured, Match, Resolved
from memory_pipeline.memory.store_factory import open_stores

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126


@command(example="mem run -- pytest -q")
@click.argument("words", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
def run(words: tuple[str, ...], project: str | None) -> int:
    """Run a command, and learn from it. If it fails in a known way, show the fix.

    Exits as the command did, whatever becomes of the memory.
    """
    from memory_pipeline.memory.capture.watched_run import WatchedRun

    watcher = None
    with _never_fatal():
        watcher = WatchedRun(stores := open_stores(project=project), shlex.join(words))
    status, text = _relayed(words)
    report: dict[str, object] = {
        "exit": status,
        "id": None,
        "signature": None,
        "matches": [],
        "lessons": [],
        "degraded": [],
    }
    with _never_fatal():
        if watcher:
            seen = watcher.finish(status, text)
            _tell(
                [
                    *describe_matches(seen.matches, stores[0].project),
                    *mark_lines(map(_learned, seen.lessons)),
                ]
            )
            _tell(mark_lines(seen.degraded))
            report |= seen._asdict()
    output.result(report, lambda _: ())
    return status


run.allow_interspersed_args = False


@command(example='mem capture --cmd "pytest -q" --exit 1 --output-file pytest.log')
@click.option("--cmd", required=True, metavar="CMD", help="The command line that was run.")
@click.option("--exit", "status", required=True, type=int, metavar="N", help="Its exit status.")
@click.option("--output-file", metavar="PATH", help="What it printed; `-` is stdin.")
@click.option("--cwd", metavar="DIR", help="Where it ran. Default: here.")
def capture(
    cmd: str, status: int, output_file: str | None, cwd: str | None, project: str | None
) -> None:
    """Record a command that has run. `mem resolve` draws the lessons."""
    with (
        Memory(project=project) as memory,
        open_command_output(output_file) if output_file else nullcontext() as given,
    ):
        captured = memory.capture(cmd, exit=status, output=given, cwd=cwd)
    output.result(captured, _describe_captured)


@command(example="mem resolve")
@click.option("--fix", metavar="TEXT", help="Say in your own words what the latest failure needed.")
def resolve(fix: str | None, project: str | None) -> None:
    """Learn a lesson from each captured failure that has been fixed, and list those still open."""
    if Spool(hook_folder(home := find_home())).waiting():
        from memory_pipeline.memory.capture.spool_consumer import consume_spool

        output.warn(map(str, consume_spool(home).faults.values()))
    with Memory(project=project) as memory:
        resolved = memory.resolve(fix=fix)
    output.warn(resolved.degraded, "Degraded")
    output.result(resolved, _describe_resolved)


def _relayed(words: tuple[str, ...]) -> tuple[int, str]:
    from memory_pipeline.signatures.condenser import Condenser
    from memory_pipeline.system.output_relay import relay

    heard = Condenser()
    env = users_environment()
    try:
        status = relay(words, heard.feed_bytes, env=env, stdout=2 if output.mode["json"] else 1)
    except OSError as error:
        is_missing = error.errno == errno.ENOENT
        reason = "command not found" if is_missing else error.strerror
        if is_missing and "/" in words[0]:
            reason = "bad interpreter" if os.path.exists(words[0]) else error.strerror
        complaint = f"{words[0]}: {reason}"
        output.note(complaint)
        if is_missing and " " in words[0]:
            _tell(mark_lines(["For a line of shell, use `mem run -- sh -c '...'`."]))
        return _NOT_FOUND if is_missing else _NOT_EXECUTABLE, complaint
    return status, heard.text()


@contextmanager
def _never_fatal() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if output.mode["debug"]:
            raise
        cause = (
            str(error)
            if isinstance(error, PoimenError)
            else f"{type(error).__name__}: {first_line(error)}."
        )
        _tell(mark_lines(f"This run is not remembered. {cause}".splitlines()))


def _tell(lines: Iterable[str]) -> None:
    for line in lines:
        output.note(line)


def _learned(lesson: Match) -> str:
    return f"Lesson {lesson.id} ({lesson.kind}): {lesson.summary} -> {' '.join(lesson.fix.split())}"


def _describe_captured(captured: Captured) -> Iterator[str]:
    if captured.id is None:
        yield "Not captured: capture is off, or ignores this command."
    elif captured.signature:
        yield f"Captured {captured.id}, a failure with signature {captured.signature}."
    else:
        yield f"Captured {captured.id}, with no failure."


def _describe_resolved(resolved: Resolved) -> Iterator[str]:
    yield from (plain(_learned(lesson)) for lesson in resolved.lessons)
    yield from (
        plain(f"Open: `{one.command}` in {one.checkout}: {one.summary}") for one in resolved.open
    )
    yield f"{count(len(resolved.lessons), 'lesson')}, {count(len(resolved.open), 'open failure')}."
