"""Have one hook answer an event for which an agent runs several of ours.

The project's hook comes first, then the user's, then the plugin's or that of another agent.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.integrations.agents.adapter import Agent
from memory_pipeline.integrations.fields import Fields
from memory_pipeline.integrations.installations import program_and_home


class InstalledAs(NamedTuple):
    """What the options of a hook's command say of where it is installed."""

    agent: str | None = None
    is_for_user: bool = False
    is_plugin: bool = False


def is_duplicate(hook: InstalledAs, sender: Agent, payload: Fields) -> bool:
    """Whether a hook that comes before this one will answer the event."""
    if hook.is_plugin or hook.agent not in (None, sender.name):
        scopes = (sender.project_of(payload), None)
        return any(any(_commands_run(sender, payload, scope)) for scope in scopes)
    if hook.is_for_user:
        # In the home folder, the project's file of hooks is the user's.
        commands = _commands_run(sender, payload, sender.project_of(payload))
        return any("--user" not in command.split() for command in commands)
    return False


def _commands_run(agent: Agent, payload: Fields, project: Path | None) -> Iterable[str]:
    for path in agent.hook_paths(project):
        with suppress(PoimenError):
            hooks = agent.open_hooks(path)
            command = agent.hook_commands(hooks).get(payload.text("hook_event_name"))
            is_there = command and shutil.which(program_and_home(command, path)[0])
            if command and is_there and not agent.obstacle(hooks, project):
                yield command
