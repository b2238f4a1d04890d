"""`mem purge`: permanently erase a leaked secret."""

import sys
from collections.abc import Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, flag, option
from memory_pipeline.cli.inputs import read_input_text
from memory_pipeline.cli.output import count, plain
from memory_pipeline.domain.errors import InputError
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.purge.secret import MIN_SECRET_LENGTH
from memory_pipeline.memory.results import PurgeReport

_MAX_LISTED = 20
_MAX_SECRET_BYTES = 1 << 20


@command(example="mem purge --matching leaked.txt")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@option(
    "--matching FILE",
    "A file with the secret, or with one on each line; `-` is stdin. It is erased from every "
    "project.",
)
@flag("--dry-run", "Only say what would be erased.")
@flag("--yes", "Do not ask for confirmation.")
def purge(
    ids: tuple[str, ...], matching: str | None, dry_run: bool, yes: bool, project: str | None
) -> None:
    """Permanently erase a leaked secret from the home's files.

    Give the IDs of the records that hold it, or the secret itself with --matching. This cannot be
    undone, so it shows what it would erase and asks first.
    """
    text = None if matching is None else _read_secret(matching)
    with Memory(project=project) as memory, output.progress_bars():
        report = None if yes and not dry_run else memory.purge(ids, matching=text, dry_run=True)
        if report and not dry_run:
            _confirm_purge(report)
        report = report if report and dry_run else memory.purge(ids, matching=text)
    output.result(report, _describe_purged)


def _read_secret(file: str) -> str:
    text = read_input_text(file, _MAX_SECRET_BYTES)
    lines = text.strip().split("\n")
    if len(lines) > 1 and any(0 < len(line.strip()) < MIN_SECRET_LENGTH for line in lines):
        output.warn(
            [f"A line of under {MIN_SECRET_LENGTH} characters is erased only as part of the whole."]
        )
    return text


def _confirm_purge(preview: PurgeReport) -> None:
    output.note(*_describe_purged(preview))
    if not sys.stdin.isatty():
        raise InputError("A purge cannot be undone, and nothing was changed. To go on, add --yes.")
    output.confirm("Erase for good?")


def _describe_purged(report: PurgeReport) -> Iterator[str]:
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
            yield f"{title}: {' '.join(names[:_MAX_LISTED])}{' ...' * (len(names) > _MAX_LISTED)}"
    yield "Out of reach:"
    yield from (plain(f"  {place.path}: {place.reason}.") for place in report.unreachable)
    yield "  Backups, exports, git's history, and whatever agents were shown. Revoke the secret."
