"""`mem context` and `mem materialize`."""

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.inputs import open_command_output
from memory_pipeline.cli.mem.lookup import file_option
from memory_pipeline.cli.output import count, plain
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import DEFAULT_BUDGET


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
    with (
        Memory(project=project) as memory,
        open_command_output(file, patient=not (tool or task)) as given,
    ):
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


@command(example="mem brief")
def brief(project: str | None) -> None:
    """Show what a new conversation in this folder is told."""
    with Memory(project=project) as memory:
        given = memory.brief()
    if not given.text:
        output.note(f"Project {memory.project} has nothing worth telling a new conversation yet.")
    output.result(given, lambda _: map(plain, given.text.splitlines()))
