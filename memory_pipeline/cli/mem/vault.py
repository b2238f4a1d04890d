"""`mem vault` and `mem materialize`: write memory out as Markdown files."""

from collections.abc import Iterator

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, option
from memory_pipeline.cli.output import count, plain
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import Materialized


@command(example="mem vault")
def vault(project: str | None) -> None:
    """Write the live knowledge as a folder of Markdown pages.

    It updates the folder in Poimen's home, and prints its path.
    """
    with Memory(project=project) as memory:
        found = memory.vault()
    output.result(found, lambda _: [f"{count(len(found.files), 'page')} in {plain(found.folder)}"])


@command(example="mem materialize --out .agents/skills")
@option("--out DIR", "The folder to write the skills' folders in. Default: one in Poimen's home.")
def materialize(out: str | None, project: str | None) -> None:
    """Write proven lessons and L2 knowledge as SKILL.md folders.

    Outdated folders that it wrote earlier are removed, unless they were edited.
    """
    with Memory(project=project) as memory:
        done = memory.materialize(out)
    output.warn(
        f"{path} was left alone: we did not write it, or it was edited." for path in done.skipped
    )
    output.result(done, _describe_materialized)


def _describe_materialized(done: Materialized) -> Iterator[str]:
    yield from (plain(f"Wrote {path}") for path in done.written)
    yield from (plain(f"Removed {path}") for path in done.removed)
    yield plain(f"{count(len(done.written) + len(done.unchanged), 'skill')} in {done.folder}.")
