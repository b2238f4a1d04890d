"""`mem purge`, `mem export` and `mem import`."""

import os
import sys
from collections.abc import Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.cli.given import read_given
from memory_pipeline.cli.output import count, plain
from memory_pipeline.config.locations import GLOBAL, find_project
from memory_pipeline.domain.errors import InputError
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.purge.secret import MIN_SECRET_LENGTH
from memory_pipeline.memory.results import Exported, Imported, Purged
from memory_pipeline.memory.transfer.archive import Archive, open_archive

_MOST_LISTED = 20
_MAX_SECRET_BYTES = 1 << 20


@command(example="mem purge --matching leaked.txt")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option(
    "--matching",
    metavar="FILE",
    help="A file with the secret, or one on each line; `-` is stdin. It covers every project.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be erased.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def purge(
    ids: tuple[str, ...], matching: str | None, dry_run: bool, yes: bool, project: str | None
) -> None:
    """Erase a leaked secret from every file of the home, for good."""
    text = None if matching is None else _secret_in(matching)
    with Memory(project=project) as memory, output.progress_bars():
        report = None if yes and not dry_run else memory.purge(ids, matching=text, dry_run=True)
        if report and not dry_run:
            _ask(report)
        report = report if report and dry_run else memory.purge(ids, matching=text)
    output.result(report, _describe_purged)


@command(example="mem export shop.zip")
@click.argument("file")
def export(file: str, project: str | None) -> None:
    """Write the whole project to one archive: knowledge, commands, Skills and runs."""
    with Memory(project=project) as memory, output.progress_bars():
        output.result(memory.export(file), _describe_exported)


@command(example="mem import shop.zip")
@click.argument("file")
def import_(file: str, project: str | None) -> None:
    """Merge an archive into this project. Outside a repository, that is the archive's own."""
    if project is None and not os.environ.get("POIMEN_PROJECT") and find_project() == GLOBAL:
        with open_archive(file) as opened:
            project = Archive(opened).manifest.project
    with Memory(project=project) as memory, output.progress_bars():
        imported = memory.import_(file)
    output.warn(imported.warnings)
    output.warn(imported.degraded, "Degraded")
    output.result(imported, _describe_imported)


def _secret_in(file: str) -> str:
    text = read_given(file, _MAX_SECRET_BYTES)
    lines = text.strip().split("\n")
    if len(lines) > 1 and any(0 < len(line.strip()) < MIN_SECRET_LENGTH for line in lines):
        output.warn(
            [f"A line of under {MIN_SECRET_LENGTH} characters is erased only as part of the whole."]
        )
    return text


def _ask(preview: Purged) -> None:
    for line in _describe_purged(preview):
        output.note(line)
    if not sys.stdin.isatty():
        raise InputError("A purge cannot be undone, and nothing was changed. To go on, add --yes.")
    try:
        click.confirm("Erase for good?", abort=True, err=True)
    except click.Abort:
        raise InputError("Nothing was changed.") from None


def _describe_purged(report: Purged) -> Iterator[str]:
    if report.projects:
        erases, changes = ("Would erase", "change") if report.dry_run else ("Erased", "changed")
        yield plain(
            f"{erases} {count(len(report.records), 'record')}, and {changes} "
            f"{count(report.events, 'event')} and {count(report.blobs, 'blob')}, "
            f"in {', '.join(report.projects)}."
        )
    else:
        yield "No event or blob holds it."
    for title, names in (("Records", report.records), ("Runs that cannot go on", report.runs)):
        if names:
            yield f"{title}: {' '.join(names[:_MOST_LISTED])}{' ...' * (len(names) > _MOST_LISTED)}"
    yield "Out of reach:"
    yield from (plain(f"  {one.path}: {one.reason}.") for one in report.unreachable)
    yield "  Backups, exports, git's history, and whatever agents were shown. Revoke the secret."


def _describe_exported(done: Exported) -> Iterator[str]:
    yield plain(
        f"Exported {count(done.events, 'event')} and {count(done.runs, 'run')} of {done.project} "
        f"to {done.file}."
    )
    if done.redacted:
        yield f"Secrets were redacted in {done.redacted:,} of the runs' events and blobs."


def _describe_imported(done: Imported) -> Iterator[str]:
    if not done.events:
        yield plain(f"The archive has nothing that {done.project} lacks.")
        return
    yield plain(
        f"Imported {count(done.events, 'event')} into {done.project}: "
        f"{done.records:+,} live records, and {count(done.runs, 'run')}."
    )
