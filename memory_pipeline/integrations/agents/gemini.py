"""The adapter for Gemini CLI."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from memory_pipeline.integrations.agents.adapter import (
    TIMEOUT_SECONDS,
    AgentAdapter,
    HookReply,
    Obstacle,
    folder_from_env,
)
from memory_pipeline.integrations.agents.events import EventOrigin, HookEvent, unknown_edit
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.integrations.settings_file import SettingsFile, read_agent_settings
from memory_pipeline.memory.capture.spool import Edit

_SHELL = "run_shell_command"
_OPENING = re.compile(r"(?:<untrusted_context[^>\n]*>\n)?Output: ")
_CLOSING = "\n</untrusted_context>"
_TRAILERS = ("Process Group PGID", "Background PIDs", "Signal", "Exit Code")  # From the bottom.


class GeminiAdapter(AgentAdapter):
    name, title, programs = "gemini", "Gemini CLI", ("gemini",)
    events: ClassVar = {
        "SessionStart": None,
        "BeforeTool": _SHELL,
        "AfterTool": f"^({_SHELL}|replace|write_file)$",
    }
    after_install = "Restart Gemini CLI. It runs hooks and servers only in folders that you trust."
    merges_equal_hooks = True

    def read(self, payload: JsonFields) -> HookEvent | None:
        tool_input, response = payload.part("tool_input"), payload.part("tool_response")
        origin = EventOrigin(payload.text("session_id"), "", payload.text("cwd"))
        origin = origin.within(tool_input.text("dir_path"))
        match payload.text("hook_event_name"), payload.text("tool_name") == _SHELL:
            case "SessionStart", _:
                return origin.started()
            case "BeforeTool", True:
                return origin.will_run(tool_input.text("command"))
            case "AfterTool", True if not response.get("error"):
                return _result(origin, tool_input.text("command"), response)
            case "AfterTool", False if not response.get("error"):
                change = response.part("returnDisplay")
                return origin.edited(edits_of(payload.text("tool_name"), tool_input, change))
        return None

    def hold_reply(self, reason: str) -> HookReply:
        return {"decision": "deny", "reason": reason}

    def user_folder(self) -> Path:
        return folder_from_env("GEMINI_CLI_HOME", "~") / ".gemini"

    def settings_paths(self, project: Path | None) -> tuple[Path, Path]:
        path = (project / ".gemini" if project else self.user_folder()) / "settings.json"
        return path, path

    def hook_entry(self, command: str, tools: str | None) -> dict[str, Any]:
        entry = super().hook_entry(command, tools)
        entry["hooks"][0] |= {"name": "poimen", "timeout": 1000 * TIMEOUT_SECONDS}
        return entry

    def obstacle(self, hooks: SettingsFile, project: Path | None) -> Obstacle | None:
        own = self.user_folder() / "settings.json"
        for path in (hooks.path, own):
            switches = read_agent_settings(path).part("hooksConfig")
            names = switches.get("disabled")
            if switches.get("enabled") is False or (isinstance(names, list) and "poimen" in names):
                return Obstacle(f"{path} switches the hooks off", "See `hooksConfig` in it.")
        folder_trust = read_agent_settings(own).part("security").part("folderTrust")
        is_asked = folder_trust.get("enabled") is not False
        if project and is_asked and not self._is_trusted(project):
            return Obstacle(
                f"Gemini CLI ignores the settings in {project} until you trust it",
                "Start `gemini` there, and trust the folder when it asks or in `/permissions`.",
            )
        return None

    def _is_trusted(self, project: Path) -> bool:
        """Return whether Gemini CLI trusts a folder. The rule with the longest path decides."""
        if decided := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE"):
            return decided == "true"
        moved = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        rules = read_agent_settings(Path(moved or self.user_folder() / "trustedFolders.json"))
        for path in sorted(rules.values, key=len, reverse=True):
            folder = os.path.dirname(path) if rules.text(path) == "TRUST_PARENT" else path
            if project.resolve().is_relative_to(os.path.realpath(folder)):
                return rules.text(path) != "DO_NOT_TRUST"
        return False


def _result(origin: EventOrigin, command: str, response: JsonFields) -> HookEvent | None:
    """Parse a shell tool's response into an event, or return `None` if the command did not end."""
    text = response.text("llmContent")
    if not (opening := _OPENING.match(text)):  # It timed out, or went to the background.
        return None
    text, shown = text[opening.end() :].removesuffix(_CLOSING), response.text("returnDisplay")
    # `returnDisplay` has no trailers, so a line in it that looks like one is the command's output.
    output = shown if text.startswith(shown) else ""
    rest, trailers = text.removeprefix(output), {}
    for name in _TRAILERS:
        before, newline, line = rest.rpartition("\n")
        if newline and (trailer := re.fullmatch(rf"{name}: (-?\d{{1,10}})[\d, ]*", line)):
            rest, trailers[name] = before, int(trailer[1])
    exit = trailers.get("Exit Code") or (128 + trailers["Signal"] if "Signal" in trailers else 0)
    return origin.ran(command, exit, "" if rest == "(empty)" else output + rest)


def edits_of(tool: str, tool_input: JsonFields, change: JsonFields) -> Iterator[Edit]:
    """Yield the file edits made by one call of a Gemini CLI tool."""
    path = tool_input.text("file_path")
    if tool not in ("replace", "write_file"):
        return
    if change.get("isNewFile"):
        yield Edit(path, None, change.text("newContent"))
    elif tool == "replace":
        yield Edit(path, tool_input.text("old_string"), tool_input.text("new_string"))
    elif "originalContent" in change:
        yield Edit(path, change.text("originalContent"), change.text("newContent"))
    else:
        yield unknown_edit(path)
