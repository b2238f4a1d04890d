"""An agent's token and time budget, computed from logged calls so that it survives a restart."""

import math
import threading

from memory_pipeline.agents import AgentError
from memory_pipeline.domain.agent_events import CallAnswered, CallFailed, CallIntended, CallStopped
from memory_pipeline.system.processes import Deadline

_MIN_REPLY_TOKENS = 2048


class Budget:
    """Token and time limits, used by one agent at a time. Setting `stop` interrupts the agent."""

    def __init__(
        self, tokens: float = math.inf, seconds: float = 86_400, stop: threading.Event | None = None
    ) -> None:
        self.tokens, self.seconds, self.stop = tokens, seconds, stop or threading.Event()
        self.spent_tokens, self.spent_seconds = 0, 0.0
        self._reserved: dict[tuple[str, int], int] = {}

    def apply(self, event: object) -> None:
        """Charge a call's event: reserve tokens when it starts, and settle them when it ends."""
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
        """Return a deadline for the remaining time, or raise `AgentError` if none remains."""
        deadline = Deadline(self.seconds - self.spent_seconds, self.stop)
        deadline.raise_if_stopped()
        if not deadline.left():
            raise AgentError("budget", f"The budget of {self.seconds / 60:g} minutes is spent.")
        return deadline

    def max_reply_tokens(self, prompt_tokens: int, wanted: int) -> int:
        """Return the reply tokens affordable, up to `wanted`. Raise `AgentError` if too few."""
        left = self.tokens - self.spent_tokens
        if left - prompt_tokens < min(wanted, _MIN_REPLY_TOKENS):
            raise AgentError(
                "budget",
                f"The budget of {self.tokens:,.0f} tokens has {max(left, 0):,.0f} left, and the "
                f"next call may need {prompt_tokens + min(wanted, _MIN_REPLY_TOKENS):,}.",
            )
        return int(min(wanted, left - prompt_tokens))
