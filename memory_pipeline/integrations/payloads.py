"""Read what Claude Code, Cursor or Codex says of one use of a tool.

None of their formats is promised, so one tolerant reader takes them all, and what it does not
understand is no action.
"""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from memory_pipeline.memory.capture.spool import Action, Edit

_SHELLS = ("Bash", "Shell", "shell", "shell_command", "exec_command", "local_shell")
_AFTER_A_TOOL = ("posttooluse", "posttoolusefailure", "afterfileedit")
_STATUS = (
    r"(?im)^(?:error: )?(?:exit code|(?:process|command) \w+ with (?:exit )?code):? "
    r"(-?\d{1,10})\r?$"
)
_NEVER_RAN = r"<tool_use_error>|Command timed out|The user |\[Request interrupted|Permission to use"
_PATCH_FILE = r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)$"

Fields = Mapping[str, Any]


def action_in(payload: Fields) -> Action | None:
    event = _text(payload, "hook_event_name").lower()
    if (event and event not in _AFTER_A_TOOL) or payload.get("is_interrupt"):
        return None
    start, given = start_of(payload), _fields(payload.get("tool_input")) or payload
    has_failed = event.endswith("failure")
    if payload.get("failure_type") in ("timeout", "permission_denied"):
        return None
    reply = _text(payload, "error", "error_message") if has_failed else None
    reply = reply or payload.get("tool_response", payload.get("tool_output"))
    return action_of(start, _text(payload, "tool_name"), given, reply, has_failed=has_failed)


def intention_in(payload: Fields) -> Action | None:
    """Return the command that an agent is about to run, if the tool is a shell."""
    command = _command(_fields(payload.get("tool_input")))
    is_shell = _text(payload, "tool_name") in _SHELLS and command.strip()
    return start_of(payload)._replace(command=command) if is_shell else None


def start_of(payload: Fields) -> Action:
    """Return who is acting, where and when."""
    conversation = _text(payload, "session_id", "conversation_id")
    roots = payload.get("workspace_roots")
    root = str(roots[0]) if isinstance(roots, list) and roots else ""
    given = _fields(payload.get("tool_input")) or payload
    cwd = os.path.join(
        _text(payload, "cwd") or root or ".", _text(given, "workdir", "working_directory")
    )
    return Action(f"{conversation}/{_text(payload, 'agent_id')}", cwd, time.time())


def action_of(
    start: Action, tool: str, given: Fields, reply: object, *, has_failed: bool
) -> Action | None:
    """`start` says who, where and when. `given` is the tool's input, and `reply` its result."""
    command = _command(given)
    if tool not in _SHELLS or command.startswith("apply_patch"):
        is_patch = "*** Begin Patch" in command
        edits = _patched(command) if is_patch else _edits(tool, given, _fields(reply))
        done = () if has_failed else tuple(edits)
        return start._replace(edits=done) if done else None
    if not command.strip() or given.get("run_in_background") or _fields(reply).get("interrupted"):
        return None
    result = _result(reply, has_failed)
    return start._replace(command=command, exit=result[0], output=result[1]) if result else None


def _result(reply: object, has_failed: bool) -> tuple[int, str] | None:
    fields = _fields(reply)
    if any(name in fields for name in ("stdout", "stderr", "output")):
        statuses = [
            one.get(name)
            for one in (fields, _fields(fields.get("metadata")))
            for name in ("exitCode", "exit_code")
        ]
        status = next((one for one in statuses if isinstance(one, int)), int(has_failed))
        parts = (_text(fields, name) for name in ("output", "stdout", "stderr"))
        return status, "\n".join(filter(None, parts))
    text = reply if isinstance(reply, str) else ""
    # The first line that tells a status is the agent's; a later one may be the command's own.
    if told := re.search(_STATUS, text):
        before, divider, after = text.partition("\nOutput:\n")
        is_header = divider and told.end() <= len(before)
        return int(told[1]), after if is_header else text[: told.start()] + text[told.end() + 1 :]
    if "\nProcess running" in text[:300] or re.match(_NEVER_RAN, text):
        return None
    if has_failed or not text:
        return int(has_failed), text
    from memory_pipeline.signatures import Failure, read_output

    return int(Failure(read_output(text)).shows_an_error()), text


def _edits(tool: str, given: Fields, reply: Fields) -> Iterator[Edit]:
    path = _text(given, "file_path", "path", "notebook_path")
    if not path:
        return
    listed = given.get("edits")
    for one in map(_fields, listed) if isinstance(listed, list) else [given]:
        if "new_string" in one:
            yield Edit(path, _text(one, "old_string"), _text(one, "new_string"))
    if tool == "Write" and "new_string" not in given:
        old, content = reply.get("originalFile"), _text(given, "content", "contents")
        is_unknown = not isinstance(old, str) and reply.get("type") == "update"
        yield (
            Edit(path, "", "")
            if is_unknown
            else Edit(path, old if isinstance(old, str) else None, content)
        )
    elif tool in ("Delete", "NotebookEdit"):
        yield Edit(path, "", None if tool == "Delete" else "")


def _patched(patch: str) -> Iterator[Edit]:
    _, *parts = re.split(_PATCH_FILE, patch)
    for verb, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        lines = body.splitlines()
        old, new = (
            "\n".join(line[1:] for line in lines if line.startswith(signs))
            for signs in (("-", " "), ("+", " "))
        )
        yield Edit(path.strip(), None if verb == "Add" else old, None if verb == "Delete" else new)


def _command(given: Fields) -> str:
    words = given.get("command")
    if isinstance(words, list):
        import shlex

        is_patch = words[:1] == ["apply_patch"]
        return (" ".join if is_patch else shlex.join)(map(str, words))
    return _text(given, "command", "cmd", "patch", "input")


def _fields(value: object) -> Fields:
    """An object, which some agents send as a string of JSON."""
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def _text(fields: Fields, *names: str) -> str:
    """The first of the fields that has a text."""
    return next((text for name in names if isinstance(text := fields.get(name), str) and text), "")
