"""The base class of the agent adapters. Its defaults suit Claude Code, which others imitate."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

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
class Obstacle:
    """The reason why an agent skips installed hooks, and what the user can do about it."""

    cause: str
    remedy: str


class AgentAdapter(ABC):
    """One agent's hook events, replies and settings. `project=None` selects user-wide settings."""

    name: ClassVar[str]
    title: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]
    events: ClassVar[Mapping[str, str | None]]
    """The events that the hook listens to, each with a regex of tool names or `None` for all."""
    after_install: ClassVar[str]
    """The instruction that the user is shown after installing."""
    merges_equal_hooks: ClassVar[bool] = False
    """Whether the agent runs a hook only once if both user and project settings list it."""
    servers_key: ClassVar[str] = "mcpServers"
    variables_key: ClassVar[str] = "env"

    # Events and replies

    @abstractmethod
    def read(self, payload: JsonFields) -> HookEvent | None:
        """Convert a hook payload to an event, or return `None` if it needs no handling."""

    def recognizes(self, payload: JsonFields) -> bool:
        """Return whether a payload looks like this agent's, for event names that agents share."""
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
        """Return the reply that denies a command. (An "allow" would skip the permission prompt.)"""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    # The agent's settings files

    @abstractmethod
    def user_folder(self) -> Path:
        """Return the folder of the user's own settings."""

    @abstractmethod
    def settings_paths(self, project: Path | None) -> tuple[Path, Path]:
        """Return the paths of the hooks file and the MCP servers file, which may be the same."""

    def is_present(self) -> bool:
        """Return whether this user has the agent's settings folder, or its program on `PATH`."""
        return os.path.isdir(self.user_folder()) or any(map(shutil.which, self.programs))

    def hook_paths(self, project: Path | None) -> list[Path]:
        """Return every file from which the agent loads hooks, for a project or for the user."""
        return [self.settings_paths(project)[0]]

    def open_hooks(self, path: Path) -> SettingsFile:
        return SettingsFile(path)

    def open_settings(self, project: Path | None) -> tuple[SettingsFile, SettingsFile]:
        hooks, servers = self.settings_paths(project)
        file = self.open_hooks(hooks)
        return file, file if servers == hooks else SettingsFile(servers)

    def obstacle(self, hooks: SettingsFile, project: Path | None) -> Obstacle | None:
        """Return what keeps the agent from running Poimen's hooks, if its settings show it."""
        return None

    def _strict_json_obstacle(self, file: SettingsFile) -> Obstacle | None:
        """Return an obstacle if the file is not strict JSON, for an agent that would ignore it."""
        cause = f"{self.title} cannot read {file.path}, which has a comment or a trailing comma"
        return None if file.is_plain_json() else Obstacle(cause, "Remove that.")

    # Poimen's hooks in the settings

    def hook_entry(self, command: str, tools: str | None) -> dict[str, Any]:
        hook = {"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}
        return ({"matcher": tools} if tools else {}) | {"hooks": [hook]}

    def add_hooks(self, file: SettingsFile, command: str) -> None:
        entries = {event: self.hook_entry(command, tools) for event, tools in self.events.items()}
        hook_entries.add(file, command, entries)

    def remove_hooks(self, file: SettingsFile) -> None:
        hook_entries.remove(file)

    def hook_commands(self, file: SettingsFile) -> dict[str, str]:
        """Return the command of Poimen's hook for each event that has one in the file."""
        return {hook.event: hook.fields.text("command") for hook in hook_entries.poimen_hooks(file)}

    # Poimen's MCP server in the settings

    def server_entry(self, command: list[str], present: JsonFields) -> dict[str, Any]:
        """Return the fields to set in the MCP server's entry. `present` is the existing entry."""
        return {"command": command[0], "args": command[1:]}

    def add_server(self, file: SettingsFile, command: list[str], home: str | None) -> None:
        """Write the MCP server's entry. `home` is Poimen's home, if that is not the default."""
        entry = file.section(file.section(file.data, self.servers_key, {}), MCP_SERVER_NAME, {})
        entry |= self.server_entry(command, JsonFields(entry))
        variables = file.section(entry, self.variables_key, {})
        if home:
            variables["POIMEN_HOME"] = home
        else:
            variables.pop("POIMEN_HOME", None)
        if not variables:
            del entry[self.variables_key]

    def remove_server(self, file: SettingsFile) -> None:
        servers = JsonFields(file.data).part(self.servers_key).values
        if servers.pop(MCP_SERVER_NAME, None) is not None and not servers:
            del file.data[self.servers_key]

    def server_entry_in(self, file: SettingsFile) -> JsonFields:
        """Return the entry of Poimen's MCP server, which is empty if there is none."""
        return JsonFields(file.data).part(self.servers_key).part(MCP_SERVER_NAME)

    def server_program(self, entry: JsonFields) -> str:
        return entry.text("command")

    def is_server_current(self, entry: JsonFields) -> bool:
        """Return whether Poimen's MCP server entry needs no reinstall: by default, if it exists."""
        return bool(entry.values)


def folder_from_env(variable: str, default: str) -> Path:
    """Return the folder that an environment variable names, or else the default."""
    return Path(os.path.expanduser(os.environ.get(variable) or default))
