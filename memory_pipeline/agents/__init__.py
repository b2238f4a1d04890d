"""Agents: a model, its tools, and the loop between them."""

from memory_pipeline.domain.agent_events import Fault


class AgentError(Exception):
    """The agent cannot go on, and will report no decision."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault
