"""Check, for `mem doctor`, that the hooks and servers that `mem install` wrote will work."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from memory_pipeline.domain.errors import PoimenError, first_line
from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.agents.adapter import AgentAdapter, Obstacle
from memory_pipeline.integrations.agents.hook_entries import parse_hook_command
from memory_pipeline.integrations.hook.diagnostics import last_fired
from memory_pipeline.integrations.installer import project_folder


@dataclass(frozen=True)
class Installation:
    """Poimen as installed in one agent's user or project settings, and its fault if it has one."""

    agent: AgentAdapter
    path: Path
    """The settings file that holds the hooks."""
    fault: Obstacle | None
    last_fired: float | None = None
    """When the agent last ran the hook, in any project of the hook's home."""


def check_installations(home: Path) -> Iterator[Installation]:
    """Yield each agent's installation for this project and for the user, where there is one."""
    for agent in AGENTS.values():
        # In the user's home folder, the project's hooks file is the user's own.
        scopes = {agent.settings_paths(scope)[0]: scope for scope in (project_folder(), None)}
        yield from filter(None, (_check_scope(agent, scope, home) for scope in scopes.values()))


def _check_scope(agent: AgentAdapter, project: Path | None, home: Path) -> Installation | None:
    paths = agent.settings_paths(project)
    install = f"Run `mem install {agent.name}{'' if project else ' --user'}`."
    try:
        hooks, servers = agent.open_settings(project)
        commands, server = agent.hook_commands(hooks), agent.server_entry_in(servers)
        lines = [parse_hook_command(command, paths[0]) for command in commands.values()]
    except PoimenError as error:
        mend = Obstacle(first_line(error).rstrip("."), f"Mend that file. {install}")
        return Installation(agent, paths[0], mend) if any(map(_mentions_poimen, paths)) else None
    # OpenCode's plugin is generated whole, and differs if an older version wrote it.
    is_outdated = hooks.changed_text() is not None
    if not (commands or server.values or is_outdated):
        return None
    programs = [program for program, _ in lines]
    programs += [agent.server_program(server)] if server.values else []
    lacks_events = agent.events.keys() - commands.keys()
    fault: Obstacle | None
    if lost := [program for program in programs if not shutil.which(program)]:
        fault = Obstacle(f"{agent.title} runs {lost[0]}, which is not there", install)
    elif is_outdated or lacks_events or not agent.is_server_current(server):
        fault = Obstacle(f"{agent.title} has only a part of the set-up", install)
    else:
        fault = agent.obstacle(hooks, project)
    own_home = next((Path(named) for _, named in lines if named), home)
    return Installation(agent, paths[0], fault, last_fired(own_home, agent.name))


def _mentions_poimen(path: Path) -> bool:
    is_readable = path.is_file() and os.access(path, os.R_OK)
    return is_readable and bool(re.search(rb"poimen|mem'? hook", path.read_bytes()))
