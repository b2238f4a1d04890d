"""Read a receipt: what the model said, which tools it asks for, and why it stopped."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from memory_pipeline.agents.errors import AgentError
from memory_pipeline.domain.agent_events import Usage
from memory_pipeline.prompts.request import Block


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
