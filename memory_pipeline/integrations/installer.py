"""Add Poimen's hook and MCP server to coding agents' settings, or remove them."""

import os
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from memory_pipeline.config.locations import find_home, find_project
from memory_pipeline.domain.errors import InputError, first_line
from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.agents.adapter import AgentAdapter
from memory_pipeline.integrations.histories.discovery import find_history_files, history_paths
from memory_pipeline.integrations.settings_file import SettingsFile
from memory_pipeline.system.git import enclosing_repository

_MAX_EDIT_TRIES = 5


@dataclass(frozen=True)
class EditedFile:
    path: str
    changed: bool


@dataclass(frozen=True)
class Installed:
    """The result of installing into one agent's settings, or of uninstalling from them."""

    agent: str
    dry_run: bool
    files: list[EditedFile]
    hook: str | None = None
    """The command that the agent will run."""
    obstacle: str | None = None
    """Why the agent will not run it yet, and what the user must do."""


@dataclass(frozen=True)
class AgentChange:
    """What `mem setup` or `mem uninstall` did, or would do, to one agent's user settings."""

    agent: str
    files: list[EditedFile] = field(default_factory=list)
    hook: str | None = None
    obstacle: str | None = None
    error: str | None = None
    """Why this agent's settings cannot be edited. That does not stop the other agents' edits."""

    @property
    def edited_paths(self) -> list[str]:
        return [file.path for file in self.files if file.changed]


@dataclass(frozen=True)
class HistoryLocation:
    """A folder or database in which an agent keeps its history, and its number of files."""

    agent: str
    path: str
    files: int


def install(name: str, *, user: bool, dry_run: bool, project: str | None) -> Installed:
    """Add the hook and the MCP server to the named agent's project settings, or `user` settings."""
    agent, folder = AGENTS[name], None if user else project_folder()
    # The agent may not have this shell's environment, so the home and the project are spelled out.
    is_moved = os.environ.get("POIMEN_HOME") or os.environ.get("XDG_DATA_HOME")
    home = str(find_home()) if is_moved else None
    chosen = ["--project", find_project(project)] if project is not None else []
    setting = ["env", f"POIMEN_HOME={home}"] if home else []
    scope = ["--user"] if user and not agent.merges_equal_hooks else []
    command = shlex.join([*setting, *_mem_command(), "hook", "--agent", name, *scope, *chosen])

    def add(hooks: SettingsFile, servers: SettingsFile) -> None:
        agent.add_hooks(hooks, command)
        agent.add_server(servers, [*_mem_command(), "mcp", *chosen], home)

    hooks, files = _edit(agent, folder, add, dry_run)
    obstacle = agent.obstacle(hooks, folder)
    warning = f"{obstacle.cause}. {obstacle.remedy}" if obstacle else None
    return Installed(name, dry_run, files, command, warning)


def uninstall(name: str, *, user: bool, dry_run: bool) -> Installed:
    agent = AGENTS[name]

    def remove(hooks: SettingsFile, servers: SettingsFile) -> None:
        agent.remove_hooks(hooks)
        agent.remove_server(servers)

    _, files = _edit(agent, None if user else project_folder(), remove, dry_run)
    return Installed(name, dry_run, files)


def install_all(agents: list[str], *, dry_run: bool, project: str | None) -> list[AgentChange]:
    edit = partial(install, user=True, dry_run=dry_run, project=project)
    return [_change(agent, edit) for agent in agents]


def uninstall_all(*, dry_run: bool) -> list[AgentChange]:
    edit = partial(uninstall, user=True, dry_run=dry_run)
    return [_change(agent, edit) for agent in AGENTS]


def is_installed_for_user(agent: str) -> bool:
    return bool(_change(agent, partial(uninstall, user=True, dry_run=True)).edited_paths)


def present_agents() -> list[str]:
    """Return the names of the agents whose program, settings or history this user has."""
    return [name for name, agent in AGENTS.items() if agent.is_present() or history_paths(name)]


def find_histories(agents: list[str]) -> list[HistoryLocation]:
    places = ((agent, place) for agent in agents for place in history_paths(agent))
    counts = ((agent, str(place), len(find_history_files(place))) for agent, place in places)
    return [HistoryLocation(agent, path, files) for agent, path, files in counts if files]


def project_folder() -> Path:
    """Return the top of the enclosing repository, or else the working directory."""
    repository = enclosing_repository(Path.cwd())
    return repository.top if repository else Path.cwd()


def _mem_command() -> list[str]:
    """Return the command line of `mem`, by absolute path since the agent's PATH may differ."""
    if (script := Path(sys.executable).with_name("mem")).is_file():
        return [str(script)]
    return [sys.executable, "-P", "-m", "memory_pipeline.cli.mem"]


def _edit(
    agent: AgentAdapter,
    project: Path | None,
    change: Callable[[SettingsFile, SettingsFile], None],
    dry_run: bool,
) -> tuple[SettingsFile, list[EditedFile]]:
    """Apply a change to an agent's settings, retrying if the agent writes them meanwhile."""
    for _ in range(_MAX_EDIT_TRIES):
        hooks, servers = agent.open_settings(project)
        change(hooks, servers)
        texts = {file: file.changed_text() for file in dict.fromkeys((hooks, servers))}
        if dry_run or _save({file: text for file, text in texts.items() if text is not None}):
            return hooks, [EditedFile(str(file.path), texts[file] is not None) for file in texts]
    raise InputError(f"{agent.title} keeps writing its settings. Close it, and try again.")


def _save(texts: Mapping[SettingsFile, str]) -> bool:
    """Stage all the files, then replace each. If one changed since it was read, return `False`."""
    with ExitStack() as drafts:
        commits = [drafts.enter_context(file.staged(text)) for file, text in texts.items()]
        if any(file.is_stale() for file in texts):
            return False
        for commit in commits:
            commit()
    return True


def _change(agent: str, edit: Callable[[str], Installed]) -> AgentChange:
    try:
        done = edit(agent)
    except InputError as error:
        return AgentChange(agent, error=first_line(error))
    return AgentChange(agent, done.files, done.hook, done.obstacle)
