"""Add Poimen's hook and MCP server to an agent's settings, or take them out."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memory_pipeline.git import enclosing_repository
from memory_pipeline.integrations.agents import AGENTS, Agent, settings_files
from memory_pipeline.integrations.hook import DEADLINE_SECONDS
from memory_pipeline.integrations.settings_files import SettingsFile
from memory_pipeline.locations import find_home, find_project

SERVER = "poimen"
_OUR_HOOK = re.compile(r"\bmem'? hook --agent (?:claude|cursor|codex)(?: --project \S+)?$")


@dataclass(frozen=True)
class EditedFile:
    path: str
    changed: bool


@dataclass(frozen=True)
class Installed:
    agent: str
    dry_run: bool
    files: list[EditedFile]
    hook: str | None
    """The command that the agent will run."""


def project_folder() -> Path:
    repository = enclosing_repository(Path.cwd())
    return repository.top if repository else Path.cwd()


def install(name: str, *, user: bool, dry_run: bool, project: str | None) -> Installed:
    """Both files are read and edited before either is written, so a bad one stops it all."""
    agent, (hooks, servers) = AGENTS[name], _open(name, user)
    # An agent's environment is not this shell's, so what was chosen here is written out.
    env = {"POIMEN_HOME": str(find_home())} if os.environ.get("POIMEN_HOME") else {}
    program, *first = _mem()
    chosen = ["--project", find_project(project)] if project is not None else []
    setting = ["env", *(f"{key}={value}" for key, value in env.items())] if env else []
    command = shlex.join([*setting, program, *first, "hook", "--agent", name, *chosen])
    _set_hooks(hooks, agent, command)
    server = {"command": program, "args": [*first, "mcp", *chosen]}
    entry = servers.section(servers.section(servers.data, agent.servers_key, {}), SERVER, {})
    variables = servers.section(entry, "env", {})
    variables.pop("POIMEN_HOME", None)
    del entry["env"]
    entry |= server | ({"env": variables | env} if variables or env else {})
    return _saved(name, [hooks, servers], dry_run, command)


def uninstall(name: str, *, user: bool, dry_run: bool) -> Installed:
    agent, (hooks, servers) = AGENTS[name], _open(name, user)
    if hook_commands(hooks):
        _remove_hooks(hooks, keep=None)
        if dict(hooks.data) == {"version": 1}:
            hooks.data.clear()
    known = servers.data.get(agent.servers_key)
    if isinstance(known, dict) and known.pop(SERVER, None) is not None and not known:
        del servers.data[agent.servers_key]
    return _saved(name, [hooks, servers], dry_run, None)


def hook_commands(file: SettingsFile) -> list[str]:
    if not isinstance(events := file.data.get("hooks"), dict):
        return []
    entries = (entry for one in events.values() if isinstance(one, list) for entry in one)
    return [hook["command"] for entry in entries for hook in _hooks(entry) if _is_ours(hook)]


def _open(name: str, user: bool) -> list[SettingsFile]:
    table = (AGENTS[name].servers_key, SERVER)
    return [
        SettingsFile(path, table)
        for path in settings_files(name, None if user else project_folder())
    ]


def _mem() -> list[str]:
    """By its whole path, since the agent may have another PATH."""
    script = Path(sys.executable).with_name("mem")
    return (
        [str(script)]
        if script.is_file()
        else [sys.executable, "-P", "-m", "memory_pipeline.cli.mem"]
    )


def _set_hooks(file: SettingsFile, agent: Agent, command: str) -> None:
    if not agent.is_nested:
        file.data.setdefault("version", 1)
    _remove_hooks(file, keep=command)
    hook = {"command": command, "timeout": 3 * DEADLINE_SECONDS}
    for event, tools in agent.events.items():
        entries = file.section(file.section(file.data, "hooks", {}), event, [])
        if not any(_is_ours(one) for entry in entries for one in _hooks(entry)):
            matcher = {"matcher": tools} if tools else {}
            entries.append(
                matcher | {"hooks": [{"type": "command", **hook}]} if agent.is_nested else hook
            )


def _remove_hooks(file: SettingsFile, keep: str | None) -> None:
    """Take our hooks out, but for those with one command, and with them what they alone filled."""

    def goes(hook: Any) -> bool:
        return _is_ours(hook) and hook["command"] != keep

    events = file.section(file.data, "hooks", {})
    for event, entries in list(events.items()):
        if not isinstance(entries, list):
            continue
        touched = [entry for entry in entries if any(map(goes, _hooks(entry)))]
        for entry in touched:
            if others := [hook for hook in _hooks(entry) if not goes(hook)]:
                entry["hooks"] = others
            else:
                entries.remove(entry)
        if touched and not entries:
            del events[event]
    if not events:
        del file.data["hooks"]


def _hooks(entry: Any) -> list[Any]:
    inner = entry.get("hooks") if isinstance(entry, dict) else None
    return inner if isinstance(inner, list) else [entry]


def _is_ours(hook: Any) -> bool:
    return isinstance(hook, dict) and bool(_OUR_HOOK.search(str(hook.get("command"))))


def _saved(name: str, files: list[SettingsFile], dry_run: bool, command: str | None) -> Installed:
    texts = [(file, file.text()) for file in files if file.is_changed()]
    for file, text in () if dry_run else texts:
        file.save(text)
    return Installed(
        name, dry_run, [EditedFile(str(file.path), file.is_changed()) for file in files], command
    )
