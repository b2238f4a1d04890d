"""Read a receipt: what the model said, which tools it asks for, and why it stopped."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from memory_pipeline.agents import AgentError
from memory_pipeline.domain.agent_events import AgentOutcome, Decision, Dispatch, Usage
from memory_pipeline.prompts.request import Block
from memory_pipeline.system.text import replace_surrogates


class ToolUse(Struct, frozen=True):
    id: str
    name: str
    input: Any = None


class Reply(NamedTuple):
    content: list[Block]
    """What may be sent back, unchanged."""
    uses: list[ToolUse]
    text: str
    stop_reason: str
    exit: int | None
    stderr: str


class _Receipt(Struct):
    content: list[Block]
    stop_reason: str
    exit: int | None = None
    stderr: str = ""


def read_reply(receipt: object) -> Reply:
    try:
        raw = msgspec.convert(receipt, _Receipt)
        uses = [
            msgspec.convert(one, ToolUse) for one in raw.content if one.get("type") == "tool_use"
        ]
        texts = [one.get("text") for one in raw.content if one.get("type") == "text"]
        text = "".join(msgspec.convert(texts, list[str]))
    except msgspec.ValidationError as error:
        raise AgentError("unreadable", f"The reply is not a message: {error}.") from error
    content = [_sendable(block) for block in raw.content if _can_go_back(block)]
    return Reply(content, uses, text, raw.stop_reason, raw.exit, raw.stderr)


def usage_of(receipt: Mapping[str, Any]) -> Usage | None:
    """The tokens of a call, if they were counted. An empty `usage` says that it was free."""
    if not isinstance(counts := receipt.get("usage"), dict):
        return None
    given = map(counts.get, Usage.__struct_fields__)
    usage = Usage(*(count if type(count) is int and 0 < count < 2**40 else 0 for count in given))
    return usage if usage.total() or not counts else None


def _sendable(block: Block) -> Block:
    """The API takes back no call whose arguments are not an object."""
    is_broken = block.get("type") == "tool_use" and not isinstance(block.get("input"), dict)
    return block | {"input": {}} if is_broken else block


def _can_go_back(block: Block) -> bool:
    """The API refuses empty text, and thinking that was cut off before its signature."""
    match block.get("type"):
        case "text":
            return bool(block["text"].strip())
        case "thinking":
            return bool(block.get("signature"))
    return True


_OPENING = re.compile(r"""\{\s*["'}]""")
_ATTEMPTED = re.compile(r"""(?:["']outcome["']|\{\s*outcome)\s*:""")
_FENCED = re.compile(r"```\w*\n(.*)```", re.S)


class _Report(Struct):
    """Anything else that an agent says of itself, such as its step or a commit, is ignored."""

    outcome: AgentOutcome
    summary: str | None = None


class _Dispatches(Struct):
    tasks: tuple[Dispatch, ...] | None = None


def decision_from_report(report: Any, *, is_planner: bool) -> Decision:
    try:
        read = msgspec.convert(report, _Report)
        tasks = msgspec.convert(report, _Dispatches).tasks if is_planner else None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise AgentError("unreadable", f"The decision cannot be read: {error}.") from error
    return Decision(read.outcome, replace_surrogates(read.summary or ""), tasks)


def decision_from_text(reply: Reply, *, is_planner: bool) -> Decision:
    """A model's reply that calls no tool must be a decision and nothing else.

    In prose, an object could be one that the model only quotes.
    """
    text = reply.text.strip()
    try:
        report = json.loads(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except (ValueError, RecursionError) as error:
        raise AgentError("unreadable", "The agent ended without reporting a decision.") from error
    return decision_from_report(report, is_planner=is_planner)


def decision_from_command(reply: Reply, *, is_planner: bool) -> Decision:
    """A program that fails may report a failure, but not a success."""
    try:
        decision = decision_from_report(_last_object(reply.text), is_planner=is_planner)
    except AgentError:
        if not reply.exit:
            raise
    else:
        if not reply.exit or decision.outcome != "success":
            return decision
    last_words = " ".join((reply.stderr.strip() or reply.text).split())[-300:]
    raise AgentError(
        "provider", f"The agent's command exited with {reply.exit}. {last_words}".strip()
    )


def _last_object(text: str) -> Any:
    """Neither an earlier object nor one that is quoted may stand in for a broken decision."""
    last, start, end, position, is_broken = None, 0, 0, 0, False
    while opening := _OPENING.search(text, position):
        try:
            last, position = json.JSONDecoder().raw_decode(text, opening.start())
        except (ValueError, RecursionError) as error:
            position = max(getattr(error, "pos", 0), opening.start() + 1)
        else:
            is_broken = is_broken or bool(_ATTEMPTED.search(text, end, opening.start()))
            start, end = opening.start(), position
    around = text[text.rfind("\n", 0, start) + 1 : start] + text[end:].strip().strip("`")
    if _ATTEMPTED.search(text, end) or (is_broken and around.strip()):
        raise AgentError("unreadable", "The agent's last decision is not valid JSON.")
    if last is None:
        raise AgentError("unreadable", "The agent printed no JSON object.")
    return last
