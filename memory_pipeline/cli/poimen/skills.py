"""`poimen skills`: write Skills, and see them."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.output import columns, count, plain
from memory_pipeline.cli.poimen.run import flow_option, prefect_for
from memory_pipeline.cli.poimen.status import EXAMPLE_RUN, run_argument
from memory_pipeline.config.locations import find_home, find_project, home_owner
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import InputError, UnknownIdError, suggestion
from memory_pipeline.skills import importer, listing
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.pinning import effective_skills
from memory_pipeline.skills.skill import Skill
from memory_pipeline.skills.skill_file import format_skill, parse_skill
from memory_pipeline.skills.stages import TRIGGERS
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import read_text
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
    output.result(report := skill_history.report(run, created=is_new), _describe_skill_run)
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


@command(example=f"poimen skills status {EXAMPLE_RUN}")
@run_argument
@click.option("--skill", default="", metavar="ID", help="Or an `agent` of `runs --json`.")
def status(name: str, skill: str, project: str | None) -> None:
    """Show a Skill's run, with its transcript. Of a workflow's run, the last Skill that ran."""
    report = skill_history.report(_named(name, project), skill)
    lines = (plain(f"[{line.kind}] {line.text.rstrip()}") for line in report.transcript)
    output.result(report, lambda _: [*lines, *_describe_skill_run(report)])


@command(example=f"poimen skills cancel {EXAMPLE_RUN}")
@run_argument
def cancel(name: str, project: str | None) -> None:
    """End a Skill's run, whether it waits or works."""
    runner.cancel(run := _named(name, project))
    output.result(skill_history.report(run), _describe_skill_run)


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


def _describe_skill_run(report: skill_history.SkillRunReport) -> Iterator[str]:
    yield f"Run {report.run} of {report.skill}: {report.status}."
    yield from [WAIT_MESSAGES[report.waiting]] if report.waiting else []
    yield from map(plain, filter(None, [report.summary]))
    if report.branch:
        yield f"Its changes are on the branch {report.branch}."


skills = click.Group(
    "skills",
    help="Write the agents' instructions, and run them.",
    epilog="\b\nExample:\n  poimen skills save no-new-dependencies.md",
)
_revision = click.option(
    "--revision", type=click.IntRange(0), metavar="N", help="Only if it is still at this revision."
)


@command(example="poimen skills list")
def list_skills(project: str | None) -> None:
    """List the project's Skills, by trigger."""
    library = _library(project)
    found = listing.skill_list(library.read(), library.project, _node())
    applying = effective_skills(found.skills, found.node)

    def row(one: Skill) -> tuple[object, ...]:
        state = "on" if one in applying else "not here" if one.enabled else "off"
        return one.id, one.trigger, one.mode, one.scope, state, one.revision, one.name

    heads = ("Id", "Trigger", "Mode", "Scope", "State", "Revision", "Name")
    lines = list(columns([heads, *map(row, found.skills)]))
    lines += [
        plain(f"{skill.id} is confined to this project: the token of {reach.author} changed it.")
        for skill in found.skills
        if (reach := library.token_access_of(skill.id))
    ]
    if found.repository:
        lines.append(plain(f"Skills with no repository at hand run in {found.repository}."))
    if found.paused:
        lines.append("Launches are paused.")
    output.result(found, lambda _: lines)


@command(example="poimen skills show governance > governance.md")
@click.argument("id")
def show(id: str, project: str | None) -> None:
    """Print a Skill as its file, which can be edited and saved. --json adds its history."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # It is a file, whatever the locale.
    shown = listing.show(_library(project).read(), id, _node())
    output.warn(shown.warnings)
    if shown.removed:
        output.warn(["This Skill was removed."])
    output.result(
        shown,
        lambda _: [plain(format_skill(shown)) if sys.stdout.isatty() else format_skill(shown)],
    )


@command(example="poimen skills save no-new-dependencies.md")
@click.argument("file")
@click.option("--revision", type=click.IntRange(0), metavar="N", help="The one that you last saw.")
def save(file: str, revision: int | None, project: str | None) -> None:
    """Save a Skill from a Markdown file. To replace another's, give its revision too."""
    skill, library = parse_skill(file, read_text(Path(file))), _library(project)
    saved = library.save(skill, revision)
    _note_repository(library)
    _answer("Saved", library, saved)


@command(example="poimen skills clone governance security")
@click.argument("id")
@click.argument("new")
def clone(id: str, new: str, project: str | None) -> None:
    """Copy a Skill under a new id. The two are independent."""
    library = _library(project)
    _answer("Saved", library, library.clone(id, new))


@command(example="poimen skills enable quality")
@click.argument("id")
@_revision
def enable(id: str, revision: int | None, project: str | None) -> None:
    """Switch a Skill on."""
    library = _library(project)
    _answer("Enabled", library, library.switch(id, enabled=True, revision=revision))


@command(example="poimen skills disable quality")
@click.argument("id")
@_revision
def disable(id: str, revision: int | None, project: str | None) -> None:
    """Switch a Skill off. What has pinned it already is not affected."""
    library = _library(project)
    _answer("Disabled", library, library.switch(id, enabled=False, revision=revision))


@command(example="poimen skills remove security")
@click.argument("id")
@_revision
def remove(id: str, revision: int | None, project: str | None) -> None:
    """Remove a Skill from its trigger. Its history is kept."""
    library = _library(project)
    _answer("Removed", library, library.remove(id, revision))


@command(example="poimen skills triggers")
def triggers(project: str | None) -> None:
    """List the triggers, each with the Skills that apply on this node."""
    found = listing.triggers(_library(project).read(), _node())
    rows = [(one.trigger, one.contract, ", ".join(one.skills)) for one in found.triggers]
    output.result(found, lambda _: columns([("Trigger", "Contract", "Skills"), *rows]))


@command(example="poimen skills import AGENTS.md .cursor/rules")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--trigger", "at", multiple=True, metavar="TRIGGER", help="Default: implement.enter.")
def import_skills(paths: tuple[str, ...], at: tuple[str, ...], project: str | None) -> int:
    """Turn AGENTS.md, CLAUDE.md, Cursor rules and SKILL.md folders into context Skills.

    The files are left as they are, and importing them again stores only what has changed.
    """
    for wrong in set(at) - set(TRIGGERS):
        raise InputError(f"`trigger` cannot be {wrong!r}. {suggestion(wrong, TRIGGERS)}")
    report = importer.import_paths(library := _library(project), paths, at)
    _note_repository(library)
    output.warn((f"{one.path}: {one.reason}" for one in report.skipped), "Skipped")
    output.result(report, _describe_import)
    return 0 if report.skills or report.unchanged else 2


skills.add_command(list_skills, "list")
for one in (show, save, clone, enable, disable, remove, triggers, *COMMANDS):
    skills.add_command(one)
skills.add_command(import_skills, "import")


def _library(project: str | None) -> SkillLibrary:
    return SkillLibrary(find_home(), find_project(project), author=home_owner().name)


def _node() -> str:
    return load_settings(find_home()).node_name()


def _note_repository(library: SkillLibrary) -> None:
    if found := enclosing_repository(Path.cwd()):
        is_own = ProjectRegistry(library.home).project_of(found.top) == library.project
        library.note_repository(found.main_folder(), is_own=is_own)


def _answer(verb: str, library: SkillLibrary, skill: Skill) -> None:
    shown = listing.describe(library.read(), skill, _node())
    output.warn(shown.warnings)
    line = f"{verb} {skill.id}, revision {skill.revision}: {skill.mode} at {skill.trigger}."
    output.result(shown, lambda _: [line])


def _describe_import(report: importer.SkillImportReport) -> Iterator[str]:
    yield from (
        f"{one.id}: {one.mode} at {one.trigger}{'' if one.enabled else ', off'}"
        for one in report.skills
    )
    yield from (f"{id}: removed" for id in report.removed)
    yield f"Imported {count(len(report.skills), 'Skill')}; {len(report.unchanged)} unchanged."
