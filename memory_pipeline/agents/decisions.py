"""Read an agent's decision. What cannot be read is never guessed at, nor asked for again."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from memory_pipeline.agents.errors import AgentError
from memory_pipeline.agents.replies import Reply
from memory_pipeline.domain.agent_events import AgentOutcome, Decision, Dispatch
from memory_pipeline.system.text import replace_surrogates

_OPENING = re.compile(r"""\{\s*["'}]""")
_ATTEMPTED = re.compile(r"""(?:["']outcome["']|\{\s*outcome)\s*:""")
_FENCED = re.compile(r"```\w*\n(.*)```", re.S)


class _Report(Struct):
    """Anything else that an agent says of itself, such as its step or a commit, is ignored."""

    outcome: AgentOutcome
    summary: str | None = None


class _Dispatches(Struct):
    tasks: tuple[Dispatch, ...] | None = None


def from_report(report: Any, *, is_planner: bool) -> Decision:
    try:
        read = msgspec.convert(report, _Report)
        tasks = msgspec.convert(report, _Dispatches).tasks if is_planner else None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise AgentError("unreadable", f"The decision cannot be read: {error}.") from error
    return Decision(read.outcome, replace_surrogates(read.summary or ""), tasks)


def from_text(reply: Reply, *, is_planner: bool) -> Decision:
    """A model's reply that calls no tool must be a decision and nothing else.

    In prose, an object could be one that the model only quotes.
    """
    text = reply.text.strip()
    try:
        report = json.loads(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except (ValueError, RecursionError) as error:
        raise AgentError("unreadable", "The agent ended without reporting a decision.") from error
    return from_report(report, is_planner=is_planner)


def from_command(reply: Reply, *, is_planner: bool) -> Decision:
    """A program that fails may report a failure, but not a success."""
    try:
        decision = from_report(_last_object(reply.text), is_planner=is_planner)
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
