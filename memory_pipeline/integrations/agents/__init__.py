"""An adapter for each supported coding agent, holding its event format and its settings files."""

from collections.abc import Mapping

from memory_pipeline.integrations.agents.adapter import AgentAdapter
from memory_pipeline.integrations.agents.claude import ClaudeCodeAdapter
from memory_pipeline.integrations.agents.codex import CodexAdapter
from memory_pipeline.integrations.agents.cursor import CursorAdapter
from memory_pipeline.integrations.agents.gemini import GeminiAdapter
from memory_pipeline.integrations.agents.opencode import OpenCodeAdapter
from memory_pipeline.integrations.json_fields import JsonFields

_ADAPTERS = (ClaudeCodeAdapter, CursorAdapter, CodexAdapter, GeminiAdapter, OpenCodeAdapter)
AGENTS: Mapping[str, AgentAdapter] = {adapter.name: adapter() for adapter in _ADAPTERS}


def detect_agent(payload: JsonFields, named: str | None = None) -> AgentAdapter | None:
    """Return the agent that sent a hook payload, or `None` if Poimen ignores that event.

    `named`, the agent that the hook was installed for, only breaks a tie: Cursor runs Claude Code's
    hooks as well as its own.
    """
    event = payload.text("hook_event_name")
    senders = [agent for agent in AGENTS.values() if event in agent.events]
    return max(
        senders, key=lambda agent: (agent.name == named, agent.recognizes(payload)), default=None
    )
