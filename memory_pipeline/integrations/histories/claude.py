"""Read a transcript of Claude Code: JSON Lines, one file a conversation or sub-agent."""

import re
from collections.abc import Iterable
from pathlib import Path

from memory_pipeline.integrations.agents.claude import EXIT_STATUS, UNFINISHED_FIELDS, edits_of
from memory_pipeline.integrations.agents.tool_results import read_full_output
from memory_pipeline.integrations.histories.transcript import HistoryTranscript, parse_timestamp
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.system.text import clean

_HOST_FLAGS = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isApiErrorMessage")
_HOST_SENTENCE = re.compile(
    r"\[Request interrupted|This session is being continued from|Caveat: The messages below"
)
_ALWAYS_GIVES_STATUS = re.compile(r"(?![01]\.|2\.0\.)\d+\.")
"""Matches versions from 2.1 on, in which an error with no status means the command never ran."""
# Transcripts older than the fields `toolDenialKind` and `backgroundTaskId` have only these texts.
_NOT_RUN = re.compile(
    r"<tool_use_error>|The user |Permission (?:to|for) |Claude requested permissions|\w+:Bash hook"
    r"|.{0,300}(?:requires? approval|was blocked)"
)
_NOT_ENDED = re.compile(
    r"(?m)^(?:<error>)?(?:\[Request interrupted|Command (?:timed out|was aborted|did not complete"
    r"|running in background|was manually backgrounded))"
)


def is_entry(entry: JsonFields) -> bool:
    return entry.text("type") in ("user", "assistant") and "message" in entry


def read(path: Path, entries: Iterable[JsonFields]) -> HistoryTranscript:
    transcript, start = HistoryTranscript(clean(path.stem)), Action("", "", 0.0)
    calls: dict[str, JsonFields] = {}
    for entry in filter(is_entry, entries):
        start, message = _base_action(entry, start, path), entry.part("message")
        transcript.folder = transcript.folder or start.cwd
        for block in message.parts("content"):
            if block.text("type") == "tool_use":
                calls[block.text("id")] = block
            elif call := calls.pop(block.text("tool_use_id"), None):
                action = _action(start, call, block, entry, path)
                transcript.add_action(action, call.get("id"), start.time, call.get("input"))
        for text in () if _is_from_host(entry) else message.texts("content"):
            if entry.text("type") == "assistant":
                transcript.add_message(start.cwd, "assistant", text)
            elif not _HOST_SENTENCE.match(text):
                transcript.add_message(start.cwd, "user", text)
    return transcript


def _base_action(entry: JsonFields, previous: Action, path: Path) -> Action:
    """Return an empty action with an entry's actor, folder and time, defaulting to `previous`."""
    agent = entry.text("agentId") or ("side" if entry.get("isSidechain") else "")
    return Action(
        actor=f"{entry.text('sessionId') or path.stem}/{agent}",
        cwd=entry.text("cwd") or previous.cwd,
        time=parse_timestamp(entry.get("timestamp"), previous.time),
    )


def _is_from_host(entry: JsonFields) -> bool:
    """Return whether Claude Code or a parent agent wrote a message, not the user or the model."""
    if any(map(entry.get, _HOST_FLAGS)):
        return True
    if entry.text("type") == "assistant":
        return entry.part("message").text("model") == "<synthetic>"
    return (
        bool(entry.get("isSidechain"))
        or entry.text("promptSource") == "system"
        or entry.part("origin").text("kind") not in ("", "human")
    )


def _action(
    start: Action, call: JsonFields, result: JsonFields, entry: JsonFields, path: Path
) -> Action | None:
    tool_input, details = call.part("input"), entry.part("toolUseResult")
    if entry.get("toolDenialKind") or entry.part("permissionDecision").get("decision") == "reject":
        return None
    if call.text("name") != "Bash":
        edits = () if result.get("is_error") else edits_of(call.text("name"), tool_input, details)
        return start._replace(edits=tuple(edits))
    text = "\n".join(result.texts("content"))
    if tool_input.get("run_in_background") or any(map(details.get, UNFINISHED_FIELDS)):
        return None
    ran = start._replace(command=tool_input.text("command"))
    if not result.get("is_error"):
        output = None if _NOT_ENDED.match(text) else _output(ran, text, details, path)
        exit = 1 if details.text("returnCodeInterpretation") else 0  # As when `grep` finds nothing.
        return None if output is None else ran._replace(exit=exit, output=output)
    if _NOT_ENDED.search(text):
        return None
    if status := EXIT_STATUS.match(text):
        return ran._replace(exit=int(status[1]), output=text[status.end() :])
    never_ran = _ALWAYS_GIVES_STATUS.match(entry.text("version")) or _NOT_RUN.match(text)
    return None if never_ran else ran._replace(exit=1, output=text)


def _output(ran: Action, text: str, details: JsonFields, transcript: Path) -> str | None:
    """Return a command's output. A long one is read from the conversation's `tool-results`."""
    if not (name := Path(details.text("persistedOutputPath")).name):
        return text
    is_sub_agent = transcript.parent.name == "subagents"
    folder = transcript.parent.parent if is_sub_agent else transcript.with_suffix("")
    saved = folder / "tool-results" / name
    return read_full_output(str(saved), details.text("stdout"), ran.command)
