"""`mem export` and `mem import`: move a project between homes as an archive."""

import os
from collections.abc import Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.output import count, plain
from memory_pipeline.config.locations import find_project
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.results import Exported, Imported
from memory_pipeline.memory.transfer.archive import Archive, open_archive


@command(example="mem export shop.zip")
@click.argument("file")
def export(file: str, project: str | None) -> None:
    """Write the whole project to the archive FILE.

    It holds the project's knowledge, captured commands, Skills and runs.
    """
    with Memory(project=project) as memory, output.progress_bars():
        output.result(memory.export(file), _describe_exported)


@command(example="mem import shop.zip")
@click.argument("file")
def import_(file: str, project: str | None) -> None:
    """Merge the archive FILE into this project.

    Outside a repository, the default project is the one that the archive was exported from.
    """
    if project is None and not os.environ.get("POIMEN_PROJECT") and find_project() == GLOBAL:
        with open_archive(file) as opened:
            project = Archive(opened).manifest.project
    with Memory(project=project) as memory, output.progress_bars():
        imported = memory.import_(file)
    output.warn(imported.warnings)
    output.warn(imported.degraded, "Degraded")
    output.result(imported, _describe_imported)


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
