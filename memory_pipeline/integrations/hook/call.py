"""One call of the hook: what it was given, how it replies, and what it leaves for later."""

import json
from dataclasses import dataclass
from pathlib import Path

from memory_pipeline.config.settings import Settings
from memory_pipeline.integrations.agents.adapter import Agent
from memory_pipeline.integrations.fields import Fields
from memory_pipeline.memory.capture.spool import Item, Spool


@dataclass(frozen=True)
class Call:
    home: Path
    folder: Path
    """Where the spool and the indexes are: the home, or a client's cache."""
    settings: Settings
    project: str | None
    agent: Agent
    payload: Fields

    def add_context(self, text: str) -> None:
        print(json.dumps(self.agent.context_reply(self.payload, text)), flush=True)

    def hold(self, reason: str) -> None:
        print(json.dumps(self.agent.hold_reply(reason)), flush=True)

    def hand_over(self, item: Item) -> None:
        """Leave an action to be learned from after the reply."""
        Spool(self.folder).add(item)

    def exchange_if_due(self, project: str) -> None:
        """As a client, exchange lessons with the server now and then."""
        Spool(self.folder).ask_for_exchange(project)
