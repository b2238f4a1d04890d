"""`mem install` and `mem uninstall`: add Poimen to one coding agent's settings, or remove it."""

import os
from collections.abc import Iterable, Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, flag
from memory_pipeline.cli.output import plain
from memory_pipeline.config.locations import find_home, server_url
from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations import installer
from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.installer import AgentChange, Installed
from memory_pipeline.memory.facade import sync_lessons
from memory_pipeline.memory.store_factory import open_stores
from memory_pipeline.redaction.secret_detection import compile_rules
from memory_pipeline.system import progress

_AGENT_NAMES = click.Choice(list(AGENTS), case_sensitive=False)
_user = flag("--user", "Edit your settings for all projects, rather than this project's.")
_dry_run = flag("--dry-run", "Say what would change, and write nothing.")


@command(example="mem install claude --user")
@click.argument("agent", type=_AGENT_NAMES)
@_user
@_dry_run
def install(agent: str, user: bool, dry_run: bool, project: str | None) -> None:
    """Add the hook and the MCP server to an agent's settings.

    Everything else in the settings files is kept, comments included.
    """
    done = installer.install(agent, user=user, dry_run=dry_run, project=project)
    prepare_first_hook(project, dry_run=dry_run)
    output.result(done, _describe_installed)


@command(example="mem uninstall claude --user")
@click.argument("agent", type=_AGENT_NAMES, required=False)
@_user
@_dry_run
def uninstall(agent: str | None, user: bool, dry_run: bool, project: str | None) -> int:
    """Remove the hook and the MCP server from an agent's settings.

    Memory is kept. With no agent, this undoes `mem setup`: it edits your user settings of every
    agent.
    """
    if agent is None:
        changes = installer.uninstall_all(dry_run=dry_run)
        done = {"dry_run": dry_run, "agents": changes}
        output.result(done, lambda _: _describe_removed(changes, dry_run))
        return report_skipped_agents(changes)
    output.result(installer.uninstall(agent, user=user, dry_run=dry_run), _describe_installed)
    if not user and installer.is_installed_for_user(agent):
        output.note(f"It is also installed for all projects: `mem uninstall {agent} --user`.")
    return 0


def report_skipped_agents(changes: Iterable[AgentChange]) -> int:
    """Warn of each agent whose settings could not be edited, and return the exit status."""
    errors = [change.error.rstrip(".") for change in changes if change.error]
    output.warn((f"{error}. Mend it, and try again." for error in errors), "Skipped")
    return InputError.exit_status if errors else 0


def prepare_first_hook(project: str | None, *, dry_run: bool) -> None:
    """Fetch a team server's lessons and compile the secret rules, so that no hook waits on them."""
    home = find_home()
    if os.environ.get("POIMEN_URL"):
        cause = "An agent that is not started from this shell will lack POIMEN_URL and the token."
        output.warn([f"{cause} Put them in {home / 'poimen.toml'}."])
    if dry_run:
        return
    if server_url(home):
        output.warn(sync_lessons(open_stores(home, project)))
    with output.progress_bars():
        progress.report("Compiling the rules for secrets", 0, 1)
        compile_rules()


def _describe_installed(done: Installed) -> Iterator[str]:
    for file in done.files:
        verb = ("Would edit" if done.dry_run else "Edited") if file.changed else "No change to"
        yield plain(f"{verb} {file.path}")
    if done.hook and any(file.changed for file in done.files):
        yield plain(f"The hook is: {done.hook}")
        if not done.dry_run and not done.obstacle:
            yield AGENTS[done.agent].after_install
    if done.obstacle:
        yield plain(done.obstacle)


def _describe_removed(changes: Iterable[AgentChange], dry_run: bool) -> list[str]:
    verb = "Would edit" if dry_run else "Edited"
    edited = [plain(f"{verb} {path}") for change in changes for path in change.edited_paths]
    return edited or ["There is nothing to take out of your own settings."]
