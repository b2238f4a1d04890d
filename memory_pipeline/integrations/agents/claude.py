"""The adapter for Claude Code."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from memory_pipeline.integrations.agents.adapter import AgentAdapter, Obstacle, folder_from_env
from memory_pipeline.integrations.agents.events import EventOrigin, HookEvent, unknown_edit
from memory_pipeline.integrations.agents.tool_results import read_full_output
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.integrations.settings_file import SettingsFile, read_agent_settings
from memory_pipeline.memory.capture.spool import Edit

EXIT_STATUS = re.compile(r"(?:Error: )?Exit code (-?\d{1,10})(?:\r?\n|$)")
_NOT_RUN = re.compile(r"<tool_use_error>|The user |Permission to use")
_CUT_SHORT = re.compile(r"(?m)^(?:Command timed out|\[Request interrupted)")
# A command that timed out is moved to the background, and reported as a success.
UNFINISHED_FIELDS = ("interrupted", "backgroundTaskId", "timedOutAfterMs")


class ClaudeCodeAdapter(AgentAdapter):
    name, title, programs = "claude", "Claude Code", ("claude",)
    events: ClassVar = {
        "SessionStart": None,
        "SubagentStart": None,
        "PreToolUse": "Bash",
        "PostToolUse": "Bash|Edit|MultiEdit|Write|NotebookEdit",
        "PostToolUseFailure": "Bash",
    }
    after_install = "Start a new conversation, and approve the server `poimen` if asked."
    merges_equal_hooks = True

    def read(self, payload: JsonFields) -> HookEvent | None:
        origin = EventOrigin(*map(payload.text, ("session_id", "agent_id", "cwd")))
        tool_input, response = payload.part("tool_input"), payload.part("tool_response")
        match payload.text("hook_event_name"), payload.text("tool_name"):
            case "SessionStart" | "SubagentStart", _:
                return origin.started()
            case "PreToolUse", "Bash":
                return origin.will_run(tool_input.text("command"))
            case "PostToolUse", "Bash" if not tool_input.get("run_in_background"):
                return _success(origin, tool_input.text("command"), response)
            case "PostToolUseFailure", "Bash" if not payload.get("is_interrupt"):
                return _failure(origin, tool_input.text("command"), payload.text("error"))
            case "PostToolUse", tool:
                return origin.edited(edits_of(tool, tool_input, response))
        return None

    def project_of(self, payload: JsonFields) -> Path:
        return Path(os.environ.get("CLAUDE_PROJECT_DIR") or payload.text("cwd"))

    def user_folder(self) -> Path:
        return folder_from_env("CLAUDE_CONFIG_DIR", "~/.claude")

    def settings_paths(self, project: Path | None) -> tuple[Path, Path]:
        if project:
            return project / ".claude/settings.json", project / ".mcp.json"
        top = self.user_folder() if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()
        return self.user_folder() / "settings.json", top / ".claude.json"

    def hook_paths(self, project: Path | None) -> list[Path]:
        [shared] = super().hook_paths(project)
        return [shared, shared.with_name("settings.local.json")] if project else [shared]

    def obstacle(self, hooks: SettingsFile, project: Path | None) -> Obstacle | None:
        if unreadable := self._strict_json_obstacle(hooks):
            return unreadable
        nearest_first = [hooks.path, self.user_folder() / "settings.json"]
        if project:
            nearest_first.insert(0, hooks.path.with_name("settings.local.json"))
        for path in nearest_first:
            if "disableAllHooks" in (settings := read_agent_settings(path)):
                obstacle = Obstacle(f"{path} switches hooks off", "Remove `disableAllHooks`.")
                return obstacle if settings.get("disableAllHooks") else None
        return None


def _success(origin: EventOrigin, command: str, response: JsonFields) -> HookEvent | None:
    if any(map(response.get, UNFINISHED_FIELDS)):
        return None
    # Status 1 of `grep`, `diff` and the like is reported as a success, with an interpretation.
    exit = 1 if response.text("returnCodeInterpretation") else 0
    output = "\n".join(filter(None, map(response.text, ("stdout", "stderr"))))
    path = response.text("persistedOutputPath")
    whole = read_full_output(path, output, command) if path else output
    return None if whole is None else origin.ran(command, exit, whole)


def _failure(origin: EventOrigin, command: str, error: str) -> HookEvent | None:
    if _NOT_RUN.match(error) or _CUT_SHORT.search(error):
        return None
    if status := EXIT_STATUS.match(error):
        return origin.ran(command, int(status[1]), error[status.end() :])
    return origin.ran(command, 1, error)


def edits_of(tool: str, tool_input: JsonFields, response: JsonFields) -> Iterator[Edit]:
    """Yield the file edits made by one call of a Claude Code tool."""
    path, old = tool_input.text("file_path", "notebook_path"), response.get("originalFile")
    if tool in ("Edit", "MultiEdit"):
        for change in tool_input.parts("edits") or [tool_input]:
            yield Edit(path, change.text("old_string"), change.text("new_string"))
    elif tool == "Write" and isinstance(old, str):
        yield Edit(path, old, tool_input.text("content"))
    elif tool == "Write" and response.text("type") != "update":
        yield Edit(path, None, tool_input.text("content"))
    elif tool in ("Write", "NotebookEdit"):
        yield unknown_edit(path)
