"""`poimen runs`, `status`, `log`, `stats` and `replay`: they change nothing."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
import msgspec

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.output import columns, count, plain
from memory_pipeline.config.locations import all_projects, find_home, find_project
from memory_pipeline.log import LogEntry
from memory_pipeline.redaction import redact
from memory_pipeline.skills.stages import APPROVED_STAGES, ATTEMPT_STAGES
from memory_pipeline.workflow.reports import statistics
from memory_pipeline.workflow.reports.status import (
    RunStatus,
    StepStatus,
    activity,
    describe_event,
    headline,
    status_of,
)
from memory_pipeline.workflow.state.events import Event
from memory_pipeline.workflow.state.run_log import (
    CODEC,
    Damage,
    Run,
    all_runs,
    find_run,
    read_or_damage,
)

_HEADS = ("Step", "Stage", "Attempts", "Tokens", "Commit")
_NEXT = {
    "review": "`git diff HEAD...{branch}` shows the work, and `poimen accept {run}` takes it.",
    "failed": "`poimen log {run}` has the story, and `poimen resume {run} --retry` tries again.",
    "paused": "`poimen resume {run}` goes on.",
    "interrupted": "`poimen resume {run}` goes on.",
}


def describe_run(status: RunStatus) -> Iterator[str]:
    yield plain(f"Run {status.run} of {status.name}: {status.status}. {status.reason}".strip())
    yield from columns([_HEADS, *map(_row, status.steps)])
    for step in (step for step in status.steps if step.stage == "failed"):
        yield plain(f"{step.id}: {step.reason}")
        yield from [plain(f"  Its files are in {step.worktree}")] if step.worktree else []
    yield from (plain(f"Memory was degraded: {reason}") for reason in status.degraded)
    if status.status in _NEXT:
        yield _NEXT[status.status].format(run=status.run, branch=status.branch)


@contextmanager
def show_progress(run: Run) -> Iterator[None]:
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


EXAMPLE_RUN = "20261225-101500-3f9c2a"
run_argument = click.argument("name", metavar="RUN")


def find_named_run(name: str, project: str | None) -> Run:
    return find_run(find_home(), find_project(project), name)


@command(example="poimen runs")
def runs(project: str | None) -> None:
    """List this project's runs, newest first."""
    home, project = find_home(), find_project(project)
    listed = [_summary(run) for run in all_runs(home, project)]
    others = [one for one in all_projects(home) if one != project and all_runs(home, one)]
    elsewhere = f" Other projects with runs: {', '.join(others)}." if others else ""
    rows = [("Run", "Status", "Steps", "Workflow")]
    rows += [
        (one["run"], one["status"], f"{one['reviewed']}/{one['steps']}", one["name"])
        for one in listed
    ]
    lines = columns(rows) if listed else [plain(f"No runs in project {project}.{elsewhere}")]
    output.result({"runs": listed, "project": project}, lambda _: lines)


@command(example=f"poimen status {EXAMPLE_RUN}")
@run_argument
def status(name: str, project: str | None) -> None:
    """Show where a run's steps are."""
    output.result(status_of(find_named_run(name, project)), describe_run)


@command(example=f"poimen log {EXAMPLE_RUN}")
@run_argument
@click.option("--blob", metavar="REFERENCE", help="Show a prompt, a reply or an output instead.")
def log(name: str, blob: str | None, project: str | None) -> None:
    """Show a run's events, redacted. Their numbers are those of `fork` and `rewind`."""
    run = find_named_run(name, project)
    if blob:
        text = _shown(run.blobs.text(blob))
        output.result({"run": run.name, "blob": blob, "text": text}, lambda _: [plain(text)])
        return
    entries = list(run.log.read())
    events = [
        {
            "seq": one.seq,
            "time": one.time,
            "type": one.type,
            "data": _redacted(msgspec.json.decode(one.data)),
        }
        for one in entries
    ]
    lines = (plain(_line(entry)) for entry in entries)
    output.result({"run": run.name, "events": events}, lambda _: lines)


@command(example="poimen stats")
def stats(project: str | None) -> None:
    """Show attempts, tokens and success by step and by model, and what memory has saved."""
    report = statistics.project_statistics(find_home(), find_project(project))
    output.warn(f"Not counted: {damage.reason}" for damage in report["damaged"])
    output.result(report, _describe_stats)


@command(example=f"poimen replay {EXAMPLE_RUN}")
@run_argument
def replay(name: str, project: str | None) -> int:
    """Derive a run again from its receipts, with no model call, and compare it with its log."""
    from memory_pipeline.workflow.reports.replay import replay as replay_run

    found = replay_run(run := find_named_run(name, project))
    standing = status_of(run)
    report = msgspec.structs.asdict(standing) | {"ok": not found.problems, **found._asdict()}
    checked = f"{count(found.decisions, 'decision')} and {count(found.verdicts, 'verdict')}"
    verdict = f"Derived {checked} again, with {count(len(found.problems), 'difference')}."
    output.result(report, lambda _: [*describe_run(standing), *map(plain, found.problems), verdict])
    return 1 if found.problems else 0


def _summary(run: Run) -> dict[str, Any]:
    """One damaged run must not hide the others."""
    if isinstance(found := read_or_damage(run, status_of), Damage):
        output.warn([found.reason])
        return {"run": run.name, "status": "damaged", "name": "", "steps": 0, "reviewed": 0}
    reviewed = sum(step.stage in APPROVED_STAGES for step in found.steps)
    return {
        "run": run.name,
        "status": found.status,
        "name": found.name,
        "steps": len(found.steps),
        "reviewed": reviewed,
    }


def _redacted(value: Any) -> Any:
    match value:
        case str():
            return redact(value).text
        case dict():
            return {key: _redacted(one) for key, one in value.items()}
        case list():
            return [_redacted(one) for one in value]
    return value


def _shown(blob: str) -> str:
    """In JSON, a secret's quotes and line breaks are escaped, so it is redacted once decoded."""
    try:
        return json.dumps(_redacted(json.loads(blob)), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        return redact(blob).text


def _line(entry: LogEntry) -> str:
    said = " ".join(redact(describe_event(CODEC.decode(entry))).text.split())
    return f"{entry.seq:>4}  {entry.time[11:19]}  {entry.type:<18}  {said:.300}"


def _describe_stats(report: dict[str, Any]) -> Iterator[str]:
    totals = ", ".join(count(report[f"{noun}s"], noun) for noun in ("run", "attempt", "token"))
    saved = f"Memory cut {count(report['cut_short'], 'failure')} short."
    yield plain(f"{report['project']}: {totals}. {saved}")
    for key in ("step", "model") if report["runs"] else ():
        rows = [
            (
                one[key],
                one["attempts"],
                "" if one["success"] is None else f"{one['success']:.0%}",
                f"{one['tokens']:,}",
                f"{one['seconds']:,.0f}",
            )
            for one in report[f"{key}s"]
        ]
        yield from [
            "",
            *columns([(key.capitalize(), "Attempts", "Approved", "Tokens", "Seconds"), *rows]),
        ]
