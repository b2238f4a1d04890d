"""Show a run's steps: once, or live while it runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from memory_pipeline.cli import output
from memory_pipeline.cli.output import columns, plain
from memory_pipeline.skills.stages import ATTEMPT_STAGES
from memory_pipeline.workflow.reports.status import (
    RunStatus,
    StepStatus,
    activity,
    headline,
    status_of,
)
from memory_pipeline.workflow.state.events import Event
from memory_pipeline.workflow.state.run_log import Run

_HEADS = ("Step", "Stage", "Attempts", "Tokens", "Commit")
_NEXT = {
    "review": "`git diff HEAD...{branch}` shows the work, and `poimen accept {run}` takes it.",
    "failed": "`poimen log {run}` has the story, and `poimen resume {run} --retry` tries again.",
    "paused": "`poimen resume {run}` goes on.",
    "interrupted": "`poimen resume {run}` goes on.",
}


def describe(status: RunStatus) -> Iterator[str]:
    yield plain(f"Run {status.run} of {status.name}: {status.status}. {status.reason}".strip())
    yield from columns([_HEADS, *map(_row, status.steps)])
    for step in (step for step in status.steps if step.stage == "failed"):
        yield plain(f"{step.id}: {step.reason}")
        yield from [plain(f"  Its files are in {step.worktree}")] if step.worktree else []
    yield from (plain(f"Memory was degraded: {reason}") for reason in status.degraded)
    if status.status in _NEXT:
        yield _NEXT[status.status].format(run=status.run, branch=status.branch)


@contextmanager
def following(run: Run) -> Iterator[None]:
    """On a terminal a live table, and elsewhere a line for each piece of progress."""
    doing: dict[str, str] = {}

    def listen(event: Event) -> None:
        if line := activity(event):
            doing[line.partition("/")[0]] = line.rpartition("/")[2]
        elif (line := headline(event)) and sys.stderr.isatty():
            doing[line.partition(":")[0]] = line.partition(": ")[2]
        elif line:
            output.note(line)

    run.listeners.append(listen)
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    def table() -> Table:
        steps, shown = status_of(run, is_ours=True).steps, Table(*_HEADS, "Now", box=None)
        if len(steps) > (room := console.height - 3):
            steps = sorted(
                steps, key=lambda step: (step.stage not in ATTEMPT_STAGES, step.stage != "failed")
            )
            shown.caption = f"and {len(steps) - room} more"
        for step in steps[:room]:
            now = doing.get(step.id, "") if step.stage in ATTEMPT_STAGES else ""
            shown.add_row(*(Text(plain(str(cell)), no_wrap=True) for cell in (*_row(step), now)))
        return shown

    console = Console(stderr=True)
    with Live(console=console, get_renderable=table, transient=True, redirect_stdout=False):
        yield


def _row(step: StepStatus) -> tuple[object, ...]:
    return step.id, step.stage, step.attempts, f"{step.tokens:,}", (step.commit or "")[:12]
