"""Read a Claude Code transcript: what was said, and what was done."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from memory_pipeline.integrations.payloads import action_of
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.records.knowledge import record_id
from memory_pipeline.records.text import clean


class Said(NamedTuple):
    cwd: str
    speaker: str
    text: str


class Transcript(NamedTuple):
    name: str
    said: list[Said]
    actions: list[Action]
    torn: int
    """How many lines could not be read."""


def read_transcript(path: Path) -> Transcript:
    """Lines of other types, and fields that are not known, are passed over."""
    said: list[Said] = []
    actions: list[Action] = []
    torn = 0
    calls: dict[str, dict[str, Any]] = {}
    start = Action("", "", 0.0)
    with open(path, encoding="utf-8-sig", errors="replace", newline="\n") as lines:
        for line in filter(str.strip, lines):
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                torn += 1
                continue
            if not isinstance(entry, dict) or entry.get("type") not in ("user", "assistant"):
                continue
            start = _start(entry, start, path)
            for block in _blocks(entry):
                if block.get("type") == "tool_use":
                    calls[str(block.get("id"))] = block
                elif call := calls.pop(str(block.get("tool_use_id")), None):
                    actions += filter(None, [_action(start, call, block, entry)])
                elif block.get("type") == "text" and not entry.get("isMeta"):
                    said.append(Said(start.cwd, entry["type"], str(block.get("text", ""))))
    return Transcript(clean(path.stem), said, actions, torn)


def _start(entry: dict[str, Any], previous: Action, path: Path) -> Action:
    """Who, where and when. What a line leaves out is as it was on the line before."""
    try:
        time = datetime.fromisoformat(entry["timestamp"]).timestamp()
    except (KeyError, TypeError, ValueError, OverflowError):
        time = previous.time
    agent = entry.get("agentId") or ("side" if entry.get("isSidechain") else "")
    actor = f"{entry.get('sessionId') or path.stem}/{agent}"
    return Action(actor, str(entry.get("cwd") or previous.cwd), time)


def _blocks(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    message = entry.get("message")
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, str):
        yield {"type": "text", "text": content}
    elif isinstance(content, list):
        yield from (block for block in content if isinstance(block, dict))


def _action(
    start: Action, call: dict[str, Any], result: dict[str, Any], entry: dict[str, Any]
) -> Action | None:
    parts = _blocks({"message": result})
    text = "\n".join(str(part.get("text", "")) for part in parts)
    given, has_failed = call.get("input"), bool(result.get("is_error"))
    # A success has no header, so its first line must not be read as one.
    reply = text if has_failed else entry.get("toolUseResult")
    if not has_failed and (call.get("name") == "Bash" or not isinstance(reply, dict)):
        reply = {
            "interrupted": isinstance(reply, dict) and reply.get("interrupted"),
            "output": text,
        }
    own = start._replace(id=record_id(clean(f"{call.get('id')} {start.time} {given}")))
    return action_of(
        own,
        str(call.get("name")),
        given if isinstance(given, dict) else {},
        reply,
        has_failed=has_failed,
    )
