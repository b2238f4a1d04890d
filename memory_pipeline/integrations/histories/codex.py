"""Read a Codex rollout: JSON Lines, one file for each thread.

A rollout holds the thread twice: as the model saw it, and as the events that the user was shown.
Messages are taken from the events, which contain no text injected by Codex. So are commands, except
in older rollouts, which have them only as the model's calls and their outputs.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from memory_pipeline.integrations.agents.tool_results import edits_in_patch, split_diff
from memory_pipeline.integrations.histories.transcript import HistoryTranscript, parse_timestamp
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.spool import Action, Edit
from memory_pipeline.system.text import clean

_TYPES = ("session_meta", "turn_context", "event_msg", "response_item")
_SHELL_TOOLS = ("exec_command", "shell", "shell_command")
_THREAD_ID_LENGTH = 36
_STATUS = re.compile(r"(?m)^(?:Exit code:|Process exited with code) (-?\d{1,10})$")
_STILL_RUNNING = re.compile(r"(?m)^Process running with session ID (\d+)$")
_TIMED_OUT = 124


def is_entry(entry: JsonFields) -> bool:
    return entry.text("type") in _TYPES and "payload" in entry


def read(path: Path, entries: Iterable[JsonFields]) -> HistoryTranscript:
    rollout = _Rollout(clean(path.name.partition(".jsonl")[0]))
    for entry in filter(is_entry, entries):
        rollout.read_entry(entry)
    return rollout.transcript


class _Rollout:
    """A parser that builds a transcript from a rollout's entries, one at a time."""

    def __init__(self, name: str) -> None:
        self.transcript = HistoryTranscript(name)
        self._now = Action(f"{name[-_THREAD_ID_LENGTH:]}/", "", 0.0)
        self._origin = ""
        """The id of the thread that this one was originally forked from, or else its own."""
        self._is_sub_agent = False
        self._calls: dict[str, Action] = {}
        """The calls that have no result yet, by id, each with its output so far."""
        self._running: dict[str, str] = {}
        """Maps the id of a process that outlived its call to the id of that call."""
        self._polls: dict[str, str] = {}
        """Maps the id of a call that polls such a process to the id of the call that started it."""

    def read_entry(self, entry: JsonFields) -> None:
        payload = entry.part("payload")
        self._now = self._now._replace(time=parse_timestamp(entry.get("timestamp"), self._now.time))
        match entry.text("type"), payload.text("type"):
            case "session_meta", _:
                self._begin(payload)
            case "turn_context", _:
                self._move_to(payload.text("cwd"))
            case "event_msg", "user_message":
                self._add_user_message(payload.text("message"))
            case "event_msg", "agent_message":
                self.transcript.add_message(self._now.cwd, "assistant", payload.text("message"))
            case "event_msg", "item_completed":
                self._read_item(payload.part("item"), payload.number("started_at_ms"))
            case "response_item", "function_call" | "custom_tool_call":
                self._read_call(payload)
            case "response_item", "function_call_output" | "custom_tool_call_output":
                self._read_output(payload.text("call_id"), "".join(payload.texts("output")))

    def _begin(self, meta: JsonFields) -> None:
        """Read a `session_meta` line. A fork has its own first, then a copy of its parent's."""
        if not self._origin and (thread := meta.text("id")):
            self._is_sub_agent = "subagent" in meta.part("source")
            conversation = meta.text("session_id") or thread
            agent = "" if conversation == thread else thread
            self._now = self._now._replace(actor=f"{conversation}/{agent}")
        self._origin = meta.text("id")
        self._move_to(meta.text("cwd"))

    def _move_to(self, folder: str) -> None:
        self._now = self._now._replace(cwd=folder or self._now.cwd)
        self.transcript.folder = self.transcript.folder or folder

    def _add_user_message(self, text: str) -> None:
        # The editor's extension puts the open files first.
        _, heading, request = text.partition("## My request for Codex:")
        if not self._is_sub_agent:
            self.transcript.add_message(self._now.cwd, "user", request if heading else text)

    def _read_item(self, item: JsonFields, started: int | None) -> None:
        # A command may end long after it began, and proves nothing of the edits made meanwhile.
        start = self._now._replace(time=started / 1000) if started else self._now
        self._calls.pop(id := item.text("id"), None)
        match item.text("type"):
            case "UserMessage":
                self._add_user_message("\n".join(item.texts("content")))
            case "AgentMessage":
                self.transcript.add_message(start.cwd, "assistant", "".join(item.texts("content")))
            case "FileChange" if item.text("status") == "completed":
                self._add(id, start._replace(edits=tuple(_edits(item.part("changes")))))
            case "CommandExecution" if item.text("status") in ("completed", "failed"):
                folder = unquote(item.text("cwd").removeprefix("file://")) or start.cwd
                ran = start._replace(cwd=folder, command=_command_line(item))
                if item.text("source") not in ("user_shell", "unified_exec_interaction"):
                    self._end(id, ran, item.number("exit_code"), item.text("aggregated_output"))

    def _read_call(self, call: JsonFields) -> None:
        id, tool = call.text("call_id"), call.text("name")
        arguments = JsonFields.parse(call.text("arguments"))
        start = self._now._replace(cwd=os.path.join(self._now.cwd, arguments.text("workdir")))
        command = _command_line(arguments) if tool in _SHELL_TOOLS else ""
        if tool == "apply_patch" or command.startswith("apply_patch"):
            patch = command or call.text("input") or arguments.text("input")
            self._calls[id] = start._replace(edits=tuple(edits_in_patch(patch)))
        elif command:
            self._calls[id] = start._replace(command=command)
        elif tool == "write_stdin":
            self._polls[id] = self._running.get(str(arguments.get("session_id")), "")

    def _read_output(self, id: str, text: str) -> None:
        """Match an output to its pending call, and record the call if it has an exit status."""
        if not (call := self._calls.pop(id := self._polls.pop(id, id), None)):
            return
        if "metadata" in (result := JsonFields.parse(text)):
            self._end(id, call, result.part("metadata").number("exit_code"), result.text("output"))
            return
        header, _, output = text.partition("\nOutput:\n")
        if running := _STILL_RUNNING.search(header):
            self._running[running[1]] = id
            self._calls[id] = call._replace(output=call.output + output)
        elif status := _STATUS.search(header):
            self._end(id, call, int(status[1]), call.output + output)

    def _end(self, id: str, call: Action, exit: int | None, output: str) -> None:
        has_ended = exit is not None and exit >= 0 and exit != _TIMED_OUT
        if call.edits and exit == 0:
            self._add(id, call)
        elif call.command and has_ended:
            self._add(id, call._replace(exit=exit or 0, output=output))

    def _add(self, id: str, action: Action) -> None:
        self.transcript.add_action(action, self._origin or action.actor, id, action.command)


def _command_line(fields: JsonFields) -> str:
    match fields.get("command"):
        case ["apply_patch", str(patch)]:
            return f"apply_patch\n{patch}"
        case [str(program), "-c" | "-lc", str(line)] if program.endswith("sh"):
            return line
        case list(words):
            return shlex.join(map(str, words))
    return fields.text("command", "cmd")


def _edits(changes: JsonFields) -> Iterator[Edit]:
    for path in changes.values:
        change = changes.part(path)
        match change.text("type"):
            case "add":
                yield Edit(path, None, change.text("content"))
            case "delete":
                yield Edit(path, "", None)
            case _:
                yield Edit(path, *split_diff(change.text("unified_diff")))
