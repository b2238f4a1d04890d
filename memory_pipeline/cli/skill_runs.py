"""`poimen skills`: run a Custom Skill, and see what Skills have run."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.cli.output import columns, plain
from memory_pipeline.cli.running import flow_option, prefect_for
from memory_pipeline.cli.runs import EXAMPLE, run_argument
from memory_pipeline.config.locations import find_home, find_project
from memory_pipeline.domain.errors import InputError, UnknownIdError
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.workflow.control.actions import mark_cancelled
from memory_pipeline.workflow.reports import skill_history
from memory_pipeline.workflow.reports.status import WAIT_MESSAGES, activity
from memory_pipeline.workflow.skill_runs import admission, runner
from memory_pipeline.workflow.state.events import Event
from memory_pipeline.workflow.state.run_log import SKILL_RUNS, Run, find_run


@command(example="poimen skills trigger release-notes --param since=v1.4.0")
@click.argument("id")
@click.option("--param", "given", multiple=True, metavar="K=V", help="A parameter's value.")
@click.option("--request-id", default="", metavar="TEXT", help="The same one launches once only.")
@click.option("--repo", metavar="DIR", help="Default: the repository around here.")
@click.option("--no-wait", is_flag=True, help="Queue it, and exit.")
@flow_option
def trigger(
    id: str,
    given: tuple[str, ...],
    request_id: str,
    repo: str | None,
    no_wait: bool,
    flow: bool,
    project: str | None,
) -> int:
    """Run a Custom Skill, alone and in a checkout of its own.

    Called by a Skill that is running on its own, this queues and exits.
    """
    if wrong := [one for one in given if "=" not in one]:
        raise InputError(f"--param takes NAME=VALUE, not {wrong[0]!r:.80}.")
    folder = os.path.abspath(repo) if repo else _repository_here()
    request = admission.SkillRequest(
        id, dict(one.split("=", 1) for one in given), request_id, folder
    )
    library = SkillLibrary(find_home(), find_project(project, Path(folder) if folder else None))
    if parent := _calling_run():
        run, is_new = admission.queue_from(parent, request)
    elif no_wait:
        run, is_new = admission.queue(library, request)
    else:
        run, is_new = admission.admit(library, request)
        _run_here(run, flow)
    output.result(report := skill_history.report(run, created=is_new), _describe)
    return 1 if report.status in ("failed", "cancelled") else 0


@command(example="poimen skills runs")
@click.option("--skill", default="", metavar="ID", help="Only this Skill's.")
@click.option(
    "--limit", type=click.IntRange(1, 10**6), default=200, metavar="N", help="Default: 200."
)
def runs(skill: str, limit: int, project: str | None) -> None:
    """List every Skill that ran, newest first: on its own, or in a workflow beside its gate."""
    found = skill_history.history(find_home(), project := find_project(project), skill, limit)
    output.warn(damage.reason for damage in found.damaged)
    rows = [
        (
            one.run,
            one.skill,
            one.trigger,
            one.step or "",
            (one.waiting and f"waiting: {one.waiting}") or one.status,
            one.gate or "",
            " ".join(one.summary.split())[:100],
        )
        for one in found.runs
    ]
    heads = ("Run", "Skill", "Trigger", "Step", "Status", "Gate", "Summary")
    output.result(
        found,
        lambda _: columns([heads, *rows]) if rows else [f"No Skill has run in project {project}."],
    )


@command(example=f"poimen skills status {EXAMPLE}")
@run_argument
@click.option("--skill", default="", metavar="ID", help="Or an `agent` of `runs --json`.")
def status(name: str, skill: str, project: str | None) -> None:
    """Show a Skill's run, with its transcript. Of a workflow's run, the last Skill that ran."""
    report = skill_history.report(_named(name, project), skill)
    lines = (plain(f"[{line.kind}] {line.text.rstrip()}") for line in report.transcript)
    output.result(report, lambda _: [*lines, *_describe(report)])


@command(example=f"poimen skills cancel {EXAMPLE}")
@run_argument
def cancel(name: str, project: str | None) -> None:
    """End a Skill's run, whether it waits or works."""
    runner.cancel(run := _named(name, project))
    output.result(skill_history.report(run), _describe)


@command(example="poimen skills pause")
def pause(project: str | None) -> None:
    """Have the project's Custom and start Skills wait. Those that have begun go on."""
    SkillLibrary(find_home(), find_project(project)).pause(paused=True)
    output.result({"paused": True}, lambda _: ["Launches are paused."])


@command(example="poimen skills resume")
def resume(project: str | None) -> None:
    """End a pause, and go on with the Skills' runs that were interrupted."""
    admission.resume(SkillLibrary(find_home(), find_project(project)))
    output.result({"paused": False}, lambda _: ["Launches go on."])


COMMANDS = (trigger, runs, status, cancel, pause, resume)


def _named(name: str, project: str | None) -> Run:
    return skill_history.find_skill_run(find_home(), find_project(project), name)


def _repository_here() -> str:
    """A run's worktree may be gone by the time that the Skill starts."""
    if not (here := enclosing_repository(Path.cwd())):
        return ""
    return str(here.main_folder() if here.top.is_relative_to(find_home()) else here.top)


def _calling_run() -> Run | None:
    with suppress(UnknownIdError):
        if os.environ.get("POIMEN_ROLE") == "custom":
            return find_run(
                find_home(), find_project(), os.environ.get("POIMEN_STEP", ""), SKILL_RUNS
            )
    return None


def _run_here(run: Run, as_flow: bool) -> None:
    """Or wait for the process that has it. Ctrl-C cancels it, so that it does not come back."""

    def listen(event: Event) -> None:
        if line := WAIT_MESSAGES.get(getattr(event, "reason", "")) or activity(event):
            output.note(line)

    output.note(f"Run {run.name}")
    run.listeners.append(listen)
    with run.owned(float("inf")):
        if run.state.status != "running":
            return
        output.warn(runner.warnings_of(run))
        try:
            if as_flow:
                from memory_pipeline.orchestration.flow_launcher import run_skill_as_flow

                with prefect_for(run, "poimen skills resume"):
                    run_skill_as_flow(run)
            else:
                runner.execute_skill_run(run)
        except KeyboardInterrupt:
            with suppress(InputError):
                mark_cancelled(run, "Interrupted.")
            raise


def _describe(report: skill_history.SkillRunReport) -> Iterator[str]:
    yield f"Run {report.run} of {report.skill}: {report.status}."
    yield from [WAIT_MESSAGES[report.waiting]] if report.waiting else []
    yield from map(plain, filter(None, [report.summary]))
    if report.branch:
        yield f"Its changes are on the branch {report.branch}."
