"""`mem learn` and `mem unlearn`."""

import os
from collections.abc import Iterator

import click

from memory_pipeline.cli import flows, output
from memory_pipeline.cli.app import command
from memory_pipeline.cli.output import count, plain, styled
from memory_pipeline.errors import InputError
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.results import Learned, Preview


@command(example="mem learn docs/ NOTES.md")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Show the chunks, and write nothing.")
@click.option("--chunk-size", type=int, metavar="CHARS", help="The most characters in a chunk.")
@click.option("--level", metavar="LEVEL", help="L0, L1, L2 or R, in place of the front matter's.")
@flows.flow_option
def learn(
    paths: tuple[str, ...],
    dry_run: bool,
    chunk_size: int | None,
    level: str | None,
    flow: bool | None,
    project: str | None,
) -> int:
    """Learn Markdown and text files, or folders of them.

    Learning again adds only what changed, and supersedes what was edited or deleted.
    """
    from memory_pipeline.memory.roots import name_roots

    name_roots(paths, level, chunk_size)  # Bad input should not wait for a server.
    as_flow = any(map(os.path.isdir, paths)) and flows.is_up() if flow is None else flow
    with Memory(project=project) as memory, output.progress_bars():
        if as_flow and not dry_run:
            with flows.prefect_server(asked=bool(flow)):
                learned = flows.run_ingest(memory.project, paths, level, chunk_size)
        else:
            learned = memory.learn(paths, dry_run=dry_run, chunk_size=chunk_size, level=level)
    warn_of(learned)
    output.result(learned, describe)
    return InputError.exit_status if learned.skipped and not learned.files else 0


@command(example="mem unlearn old-notes/")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
def unlearn(paths: tuple[str, ...], project: str | None) -> None:
    """Take files or folders out of memory, until they are learned again."""
    with Memory(project=project) as memory:
        removed = memory.unlearn(paths)
    warn_of(removed)
    files, records = count(removed.files, "file"), count(removed.superseded, "record")
    output.result(removed, lambda _: [f"Took {files} and {records} out of {removed.project}."])


def warn_of(learned: Learned) -> None:
    output.warn((f"{file.path} {file.reason}." for file in learned.skipped), "Skipped")
    output.warn(f"{file.path}: {file.reason.rstrip('.')}." for file in learned.warnings)
    output.warn(learned.degraded, "Degraded")


def describe(learned: Learned) -> Iterator[str]:
    verb = "Learned"
    if isinstance(learned, Preview):
        verb = "Would learn"
        for chunk in learned.chunks:
            place = f"{chunk.source}:{chunk.lines[0]}-{chunk.lines[1]}"
            yield f"{styled(chunk.title, bold=True)}  {styled(place, dim=True)}"
            yield from (f"    {plain(line)}".rstrip() for line in chunk.text.split("\n"))
            yield ""
    extras = [
        f", {count(number, noun)} {done}"
        for number, noun, done in (
            (learned.redacted, "secret", "redacted"),
            (len(learned.skipped), "path", "skipped"),
        )
        if number
    ]
    yield (
        f"{verb} {count(learned.files, 'file')} into {learned.project}: "
        f"{count(learned.added, 'record')} added, {learned.unchanged:,} unchanged, "
        f"{learned.superseded:,} superseded{''.join(extras)}."
    )
