"""`mem brief` and `mem context`: show what memory tells an agent before it starts work."""

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, option
from memory_pipeline.cli.inputs import open_command_output
from memory_pipeline.cli.mem.lookup import file_option
from memory_pipeline.cli.output import count, plain
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import DEFAULT_BUDGET


@command(example="mem brief")
def brief(project: str | None) -> None:
    """Show what a new conversation in this folder is told."""
    with Memory(project=project) as memory:
        found = memory.brief()
    if not found.text:
        output.note(f"Project {memory.project} has nothing worth telling a new conversation yet.")
    output.result(found, lambda _: map(plain, found.text.splitlines()))


@command(example='mem context --tool cargo --task "fix the release build" --budget 2000')
@option("--tool", "The tool that is about to be used, or that failed.")
@option("--task TEXT", "A description of the task.")
@file_option
@option(
    "--budget TOKENS",
    "The maximum length of the answer.",
    default=DEFAULT_BUDGET,
    show_default=True,
)
def context(
    tool: str | None, task: str | None, file: str | None, budget: int, project: str | None
) -> None:
    """Show what an agent should know for a task, tool or failure.

    Lessons come first, then notes, then reference material, within a budget of tokens.
    """
    with (
        Memory(project=project) as memory,
        open_command_output(file, wait_for_stdin=not (tool or task)) as stream,
    ):
        found = memory.context(tool=tool, task=task, output=stream, budget=budget)
    output.warn(found.degraded, "Degraded")
    if not found.text:
        verdict = f"Nothing relevant that fits {count(budget, 'token')}"
        output.note(output.nothing_found(memory.project, memory.projects(), verdict))
    output.result(found, lambda _: plain(found.text).splitlines())
