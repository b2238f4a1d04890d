"""The adapter for Cursor. It follows Cursor's documentation, and is untested with Cursor itself."""

import re
from pathlib import Path
from typing import Any, ClassVar

from memory_pipeline.integrations.agents.adapter import TIMEOUT_SECONDS, AgentAdapter, HookReply
from memory_pipeline.integrations.agents.events import EventOrigin, HookEvent, unknown_edit
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.integrations.settings_file import SettingsFile
from memory_pipeline.memory.capture.spool import Edit

_STATUS = re.compile(r"(?:Command failed with exit|Exit) code:? (-?\d{1,10})(?:\r?\n|$)")


class CursorAdapter(AgentAdapter):
    name, title, programs = "cursor", "Cursor", ("cursor", "cursor-agent")
    # No hook runs before a command: Cursor needs "allow" or "deny", and Poimen never says "allow".
    events: ClassVar = dict.fromkeys(
        ("sessionStart", "postToolUse", "postToolUseFailure", "afterFileEdit")
    )
    after_install = "Restart Cursor, and enable the server `poimen` if asked."

    def read(self, payload: JsonFields) -> HookEvent | None:
        tool_input, cwd = payload.part("tool_input"), payload.text("cwd") or _root(payload)
        origin = EventOrigin(payload.text("conversation_id", "session_id"), "", cwd)
        origin = origin.within(tool_input.text("working_directory", "cwd"))
        path = tool_input.text("file_path", "path")
        match payload.text("hook_event_name"), payload.text("tool_name"):
            case "sessionStart", _:
                return origin.started()
            case "afterFileEdit", _:
                return origin.edited(_edits(payload.text("file_path"), payload.parts("edits")))
            case "postToolUse", "Shell":
                return _result(origin, tool_input, payload)
            case "postToolUseFailure", "Shell":
                return _failure(origin, tool_input, payload)
            case "postToolUse", "Delete":
                return origin.edited([Edit(path, "", None)])
            case "postToolUse", _ if "new_string" in tool_input:
                return origin.edited(_edits(path, [tool_input]))
            case "postToolUse", "Write":
                # Any edit comes as a write of the whole file. `afterFileEdit` says what changed.
                return origin.edited([unknown_edit(path)])
        return None

    def project_of(self, payload: JsonFields) -> Path:
        return Path(_root(payload))

    def context_reply(self, payload: JsonFields, text: str) -> HookReply:
        return {"additional_context": text}

    def user_folder(self) -> Path:
        return Path.home() / ".cursor"

    def settings_paths(self, project: Path | None) -> tuple[Path, Path]:
        folder = project / ".cursor" if project else self.user_folder()
        return folder / "hooks.json", folder / "mcp.json"

    def hook_entry(self, command: str, tools: str | None) -> dict[str, Any]:
        return {"command": command, "timeout": TIMEOUT_SECONDS}

    def add_hooks(self, file: SettingsFile, command: str) -> None:
        file.data.setdefault("version", 1)
        super().add_hooks(file, command)

    def remove_hooks(self, file: SettingsFile) -> None:
        had_ours = bool(self.hook_commands(file))
        super().remove_hooks(file)
        if had_ours and file.data == {"version": 1}:
            file.data.clear()


def _root(payload: JsonFields) -> str:
    roots = payload.get("workspace_roots")
    return str(roots[0]) if isinstance(roots, list) and roots else ""


def _result(origin: EventOrigin, tool_input: JsonFields, payload: JsonFields) -> HookEvent | None:
    """Return a finished command's event, or `None` for a background one, which has no status."""
    text = payload.text("tool_output")
    result = JsonFields.parse(text) if text else payload.part("tool_output")
    if (exit := result.number("exitCode")) is None:
        return None
    output = "\n".join(filter(None, map(result.text, ("output", "stdout", "stderr"))))
    return origin.ran(tool_input.text("command"), exit, output)


def _failure(origin: EventOrigin, tool_input: JsonFields, payload: JsonFields) -> HookEvent | None:
    is_cut_short = payload.text("failure_type") in ("timeout", "permission_denied")
    if is_cut_short or payload.get("is_interrupt"):
        return None
    message = payload.text("error_message")
    if status := _STATUS.match(message):
        return origin.ran(tool_input.text("command"), int(status[1]), message[status.end() :])
    return origin.ran(tool_input.text("command"), 1, message)


def _edits(path: str, changes: list[JsonFields]) -> list[Edit]:
    return [Edit(path, change.text("old_string"), change.text("new_string")) for change in changes]
