"""Where each agent keeps its hooks and its MCP servers, and what ours look like there."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Agent(NamedTuple):
    title: str
    folder: str
    """Its settings folder, in a project or in the user's home."""
    folder_variable: str | None
    """Moves the user's."""
    hooks_file: str
    events: Mapping[str, str | None]
    """Each event that we listen to, with the tools that it is about."""
    is_nested: bool
    """Whether an event's entry holds a list of hooks, rather than being one."""
    servers_key: str
    afterwards: str


_CLAUDE_TOOLS = "Bash|Edit|MultiEdit|Write|NotebookEdit"
_BEFOREHAND = {"SessionStart": None, "SubagentStart": None, "PreToolUse": "Bash"}
AGENTS = {
    "claude": Agent(
        "Claude Code", ".claude", "CLAUDE_CONFIG_DIR", "settings.json",
        {**_BEFOREHAND, "PostToolUse": _CLAUDE_TOOLS, "PostToolUseFailure": "Bash"},
        True, "mcpServers", "Start a new conversation, and approve the server `poimen` if asked.",
    ),
    "cursor": Agent(
        "Cursor", ".cursor", None, "hooks.json",
        {"postToolUse": None, "postToolUseFailure": None},
        False, "mcpServers", "Restart Cursor, and enable the server `poimen` if asked.",
    ),
    "codex": Agent(
        "Codex", ".codex", "CODEX_HOME", "hooks.json",
        {**_BEFOREHAND, "PostToolUse": None},
        True, "mcp_servers", "Restart Codex, and trust the project and its hooks if asked.",
    ),
}  # fmt: skip


def settings_files(name: str, project: Path | None) -> tuple[Path, Path]:
    """An agent's file of hooks and its file of servers, in a project or else for the user."""
    agent, top = AGENTS[name], project or Path.home()
    moved = None if project else os.environ.get(agent.folder_variable or "")
    folder = Path(moved).expanduser() if moved else top / agent.folder
    servers = {
        "claude": top / ".mcp.json" if project else (folder if moved else top) / ".claude.json",
        "cursor": folder / "mcp.json",
        "codex": folder / "config.toml",
    }
    return folder / agent.hooks_file, servers[name]
