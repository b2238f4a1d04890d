"""`mem context` and `mem materialize`."""

from collections.abc import Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.cli.failures import file_option
from memory_pipeline.cli.given import given_output
from memory_pipeline.cli.output import count, plain
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import DEFAULT_BUDGET, Materialized


@command(example='mem context --tool cargo --task "fix the release build" --budget 2000')
@click.option("--tool", help="The tool that is about to be used, or that failed.")
@click.option("--task", metavar="TEXT", help="What is to be done.")
@file_option
@click.option(
    "--budget", default=DEFAULT_BUDGET, show_default=True, metavar="TOKENS", help="A hard cap."
)
def context(
    tool: str | None, task: str | None, file: str | None, budget: int, project: str | None
) -> None:
    """What an agent should know now: lessons, then notes, then reference."""
    with Memory(project=project) as memory, given_output(file, patient=not (tool or task)) as given:
        found = memory.context(tool=tool, task=task, output=given, budget=budget)
    output.warn(found.degraded, "Degraded")
    if not found.text:
        output.note(
            output.nothing_found(
                memory.project,
                memory.projects(),
                f"Nothing relevant that fits {count(budget, 'token')}",
            )
        )
    output.result(found, lambda _: plain(found.text).splitlines())


@command(example="mem materialize --out .agents/skills")
@click.option(
    "--out", metavar="DIR", help="Where the skills' folders go. Default: in Poimen's home."
)
def materialize(out: str | None, project: str | None) -> None:
    """Write proven lessons and L2 knowledge as SKILL.md folders, and withdraw outdated ones."""
    with Memory(project=project) as memory:
        done = memory.materialize(out)
    output.warn(
        f"{path} was left alone: we did not write it, or it was edited." for path in done.skipped
    )
    output.result(done, _describe)


def _describe(done: Materialized) -> Iterator[str]:
    yield from (plain(f"Wrote {path}") for path in done.written)
    yield from (plain(f"Removed {path}") for path in done.removed)
    yield plain(f"{count(len(done.written) + len(done.unchanged), 'skill')} in {done.folder}.")
