"""The adapter for OpenCode, which has no hooks: a small plugin passes its events to `mem hook`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from memory_pipeline.integrations.agents.adapter import (
    TIMEOUT_SECONDS,
    AgentAdapter,
    HookReply,
    folder_from_env,
)
from memory_pipeline.integrations.agents.events import EventOrigin, HookEvent, unknown_edit
from memory_pipeline.integrations.agents.tool_results import edits_in_patch, read_full_output
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.integrations.settings_file import SettingsFile
from memory_pipeline.memory.capture.spool import Edit

_PLUGIN = Path(__file__).with_name("opencode_plugin.js")
_HOOK_LINE = re.compile(r"(?m)^const POIMEN_HOOK = (\{.*\});\r?$")


class OpenCodeAdapter(AgentAdapter):
    name, title, programs = "opencode", "OpenCode", ("opencode",)
    events: ClassVar = dict.fromkeys(("session.start", "tool.execute.before", "tool.execute.after"))
    after_install = "Restart OpenCode."
    servers_key, variables_key = "mcp", "environment"

    def read(self, payload: JsonFields) -> HookEvent | None:
        tool_input, result = payload.part("args"), payload.part("result")
        origin = EventOrigin(*map(payload.text, ("session_id", "agent_id", "cwd")))
        origin = origin.within(tool_input.text("workdir"))
        match payload.text("hook_event_name"), payload.text("tool"):
            case "session.start", _:
                return origin.started()
            case "tool.execute.before", "bash":
                return origin.will_run(tool_input.text("command"))
            case "tool.execute.after", "bash":
                return _result(origin, tool_input.text("command"), result)
            case "tool.execute.after", tool:
                return origin.edited(edits_of(tool, tool_input, result.part("metadata")))
        return None

    def context_reply(self, payload: JsonFields, text: str) -> HookReply:
        return {"context": text}

    def hold_reply(self, reason: str) -> HookReply:
        return {"hold": reason}

    def user_folder(self) -> Path:
        return folder_from_env("XDG_CONFIG_HOME", "~/.config") / "opencode"

    def settings_paths(self, project: Path | None) -> tuple[Path, Path]:
        folder = project / ".opencode" if project else self.user_folder()
        return folder / "plugins/poimen.js", _configuration_in(project or folder)

    def open_hooks(self, path: Path) -> SettingsFile:
        return _PluginFile(path)

    def add_hooks(self, file: SettingsFile, command: str) -> None:
        file.data.update(command=command, timeout=1000 * TIMEOUT_SECONDS)

    def remove_hooks(self, file: SettingsFile) -> None:
        file.data.clear()

    def hook_commands(self, file: SettingsFile) -> dict[str, str]:
        command = JsonFields(file.data).text("command")
        return dict.fromkeys(self.events, command) if command else {}

    def server_entry(self, command: list[str], present: JsonFields) -> dict[str, Any]:
        return {"type": "local", "command": command}

    def server_program(self, entry: JsonFields) -> str:
        match entry.get("command"):
            case [str(program), *_]:
                return program
        return ""


class _PluginFile(SettingsFile):
    """The generated plugin file, whose `data` is the hook's command and timeout."""

    def text(self) -> str:
        line = f"const POIMEN_HOOK = {json.dumps(self.data)};"
        return _HOOK_LINE.sub(lambda _: line, _PLUGIN.read_text("utf-8")) if self.data else ""

    def _parsed(self, text: str) -> Any:
        if "POIMEN_HOOK" in text:  # Still Poimen's to rewrite, even if it was reformatted.
            line = _HOOK_LINE.search(text)
            return JsonFields.parse(line[1] if line else "").values
        if text.strip():
            raise ValueError("it is not the plugin that `mem install` writes")
        return {}


def _configuration_in(folder: Path) -> Path:
    """Return `opencode.jsonc` or `opencode.json`: the one with Poimen's server, or that exists."""
    usual = folder / "opencode.json"
    present = list(filter(os.path.exists, (usual.with_suffix(".jsonc"), usual)))
    for path in present:
        with suppress(OSError):
            if path.is_file() and b'"poimen"' in path.read_bytes():
                return path
    return present[0] if present else usual


def _result(origin: EventOrigin, command: str, result: JsonFields) -> HookEvent | None:
    """Return a finished command's event, or `None` if it timed out or was aborted."""
    details, output = result.part("metadata"), result.text("output")
    if (exit := details.number("exit")) is None:
        return None
    path = details.text("outputPath")
    whole = read_full_output(path, output, command) if path else output.removeprefix("(no output)")
    return None if whole is None else origin.ran(command, exit, whole)


def edits_of(tool: str, tool_input: JsonFields, details: JsonFields) -> Iterator[Edit]:
    """Yield the file edits made by one call of an OpenCode tool."""
    path = tool_input.text("filePath")
    if tool == "edit":
        yield Edit(path, tool_input.text("oldString"), tool_input.text("newString"))
    elif tool == "write":
        is_new = details.get("exists") is False
        yield Edit(path, None, tool_input.text("content")) if is_new else unknown_edit(path)
    elif tool == "apply_patch":
        yield from edits_in_patch(tool_input.text("patchText"))
