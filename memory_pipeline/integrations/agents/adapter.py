"""What Poimen must know of an agent. The defaults are Claude Code's ways, which others follow."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations.agents import hook_entries
from memory_pipeline.integrations.agents.events import HookEvent
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.integrations.settings_file import SettingsFile
from memory_pipeline.system.git import enclosing_repository

MCP_SERVER_NAME = "poimen"
TIMEOUT_SECONDS = 9
"""How long an agent waits for the hook. Codex asks for trust again if this changes."""

HookReply = Mapping[str, object]


@dataclass(frozen=True)
class McpServerLaunch:
    """How an agent starts the MCP server. `home` is given unless it is the usual one."""

    command: list[str]
    home: str | None


@dataclass(frozen=True)
class Obstacle:
    """Why an agent skips hooks that are installed, and what its user can do about that."""

    cause: str
    remedy: str


class AgentAdapter(ABC):
    """An adapter. A `project` of `None` stands for the user's own settings."""

    name: ClassVar[str]
    title: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]
    events: ClassVar[Mapping[str, str | None]]
    """Each event that the hook listens to, with a pattern of the tools that it is about."""
    afterwards: ClassVar[str]
    """What the user does after installing."""
    merges_equal_hooks: ClassVar[bool] = False
    """Whether it runs a command once that both the user's and the project's settings have."""
    servers_key: ClassVar[str] = "mcpServers"
    variables_key: ClassVar[str] = "env"

    # Events and replies

    @abstractmethod
    def read(self, payload: JsonFields) -> HookEvent | None:
        """Return the payload's event, or `None` if there is nothing to say or to learn."""

    def has_signs_in(self, payload: JsonFields) -> bool:
        """Whether a payload has a sign of this agent, where another has events of that name."""
        return False

    def project_of(self, payload: JsonFields) -> Path:
        """Return the folder whose settings the agent has loaded."""
        folder = Path(payload.text("cwd"))
        return repository.top if (repository := enclosing_repository(folder)) else folder

    def context_reply(self, payload: JsonFields, text: str) -> HookReply:
        """Return the reply that shows a text to the model."""
        event = payload.text("hook_event_name")
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}

    def hold_reply(self, reason: str) -> HookReply:
        """Return the reply that refuses a command. To allow one would skip the user's prompt."""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    # Where its settings are

    @abstractmethod
    def user_folder(self) -> Path:
        """Return the folder of the user's own settings."""

    @abstractmethod
    def settings_paths(self, project: Path | None) -> tuple[Path, Path]:
        """Return its file of hooks and its file of servers, which may be the same."""

    def is_present(self) -> bool:
        """Whether this user has the agent: its settings, or its program on the `PATH`."""
        return os.path.isdir(self.user_folder()) or any(map(shutil.which, self.programs))

    def hook_paths(self, project: Path | None) -> list[Path]:
        """Return every file from which it takes hooks in that scope."""
        return [self.settings_paths(project)[0]]

    def open_hooks(self, path: Path) -> SettingsFile:
        return SettingsFile(path)

    def open_settings(self, project: Path | None) -> tuple[SettingsFile, SettingsFile]:
        hooks, servers = self.settings_paths(project)
        file = self.open_hooks(hooks)
        return file, file if servers == hooks else SettingsFile(servers)

    def obstacle(self, hooks: SettingsFile, project: Path | None) -> Obstacle | None:
        """Return what keeps the agent from running our hooks in a file, if its settings show it."""
        return None

    # Our hooks in them

    def hook_entry(self, command: str, tools: str | None) -> dict[str, Any]:
        hook = {"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}
        return ({"matcher": tools} if tools else {}) | {"hooks": [hook]}

    def add_hooks(self, file: SettingsFile, command: str) -> None:
        entries = {event: self.hook_entry(command, tools) for event, tools in self.events.items()}
        hook_entries.add(file, command, entries)

    def remove_hooks(self, file: SettingsFile) -> None:
        hook_entries.remove(file)

    def hook_commands(self, file: SettingsFile) -> dict[str, str]:
        """Return the command of our hook for each event that has it."""
        return {hook.event: hook.fields.text("command") for hook in hook_entries.poimen_hooks(file)}

    # Our server in them

    def server_entry(self, command: list[str], present: JsonFields) -> dict[str, Any]:
        """Return the fields to set in the server's entry, where the user may have set others."""
        return {"command": command[0], "args": command[1:]}

    def add_server(self, file: SettingsFile, server: McpServerLaunch) -> None:
        entry = file.section(file.section(file.data, self.servers_key, {}), MCP_SERVER_NAME, {})
        entry |= self.server_entry(server.command, JsonFields(entry))
        variables = file.section(entry, self.variables_key, {})
        if server.home:
            variables["POIMEN_HOME"] = server.home
        else:
            variables.pop("POIMEN_HOME", None)
        if not variables:
            del entry[self.variables_key]

    def remove_server(self, file: SettingsFile) -> None:
        servers = file.data.get(self.servers_key)
        if (
            isinstance(servers, dict)
            and servers.pop(MCP_SERVER_NAME, None) is not None
            and not servers
        ):
            del file.data[self.servers_key]

    def server_entry_in(self, file: SettingsFile) -> JsonFields:
        """Return our server's entry, which is empty if there is none."""
        return JsonFields(file.data).part(self.servers_key).part(MCP_SERVER_NAME)

    def server_program(self, entry: JsonFields) -> str:
        return entry.text("command")

    def is_server_current(self, entry: JsonFields) -> bool:
        """Whether an entry has all that installing gives it today."""
        return bool(entry.values)


def strict_json_obstacle(agent: AgentAdapter, file: SettingsFile) -> Obstacle | None:
    """Return the obstacle for an agent that ignores a file which is not strictly JSON."""
    cause = f"{agent.title} cannot read {file.path}, which has a comment or a trailing comma"
    return None if file.is_plain_json() else Obstacle(cause, "Remove that.")


def folder_from_env(variable: str, default: str) -> Path:
    """Return the folder that a variable names, or else the default."""
    return Path(os.path.expanduser(os.environ.get(variable) or default))


def read_agent_settings(path: Path) -> JsonFields:
    """Return what another file of the agent's says, or nothing if it cannot be read."""
    try:
        return JsonFields(SettingsFile(path).data)
    except InputError:
        return JsonFields(None)
