"""Tokens and time, as a fold of the calls that spent them, so that they outlast a restart."""

import math
import threading

from memory_pipeline.agents import AgentError
from memory_pipeline.domain.agent_events import CallAnswered, CallFailed, CallIntended, CallStopped
from memory_pipeline.system.processes import Deadline

_SHORTEST_REPLY = 2048


class Budget:
    """For one agent at a time. `stop` ends its work from outside."""

    def __init__(
        self, tokens: float = math.inf, seconds: float = 86_400, stop: threading.Event | None = None
    ) -> None:
        self.tokens, self.seconds, self.stop = tokens, seconds, stop or threading.Event()
        self.spent_tokens, self.spent_seconds = 0, 0.0
        self._reserved: dict[tuple[str, int], int] = {}

    def apply(self, event: object) -> None:
        match event:
            case CallIntended():
                self._reserved[event.agent, event.call] = event.tokens
                self.spent_tokens += event.tokens
            case CallAnswered() | CallFailed():
                self.spent_tokens += event.tokens - self._reserved.pop((event.agent, event.call), 0)
                self.spent_seconds += event.seconds
            case CallStopped():
                self.spent_seconds += event.seconds

    def deadline(self) -> Deadline:
        """All the time that is left."""
        deadline = Deadline(self.seconds - self.spent_seconds, self.stop)
        deadline.raise_if_stopped()
        if not deadline.left():
            raise AgentError("budget", f"The budget of {self.seconds / 60:g} minutes is spent.")
        return deadline

    def longest_reply(self, prompt_tokens: int, wanted: int) -> int:
        """How long a reply can be paid for, after its prompt."""
        left = self.tokens - self.spent_tokens
        if left - prompt_tokens < min(wanted, _SHORTEST_REPLY):
            raise AgentError(
                "budget",
                f"The budget of {self.tokens:,.0f} tokens has {max(left, 0):,.0f} left, and the "
                f"next call may need {prompt_tokens + min(wanted, _SHORTEST_REPLY):,}.",
            )
        return int(min(wanted, left - prompt_tokens))
