"""The `ModelProvider` port: whatever answers an agent's prompt."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from memory_pipeline.domain.agent_events import Fault
from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.system.processes import Deadline

Receipt = Mapping[str, Any]
"""A reply in the shape of the Messages API's: `content`, `stop_reason` and `usage`."""


class ModelCall(NamedTuple):
    request: dict[str, Any]
    """The `system`, `messages`, `tools` and `max_tokens` of a request to the Messages API."""
    agent: str
    turn: int
    """How many replies this agent has had."""
    role: str
    step: str
    attempt: int
    worktree: Path
    deadline: Deadline


class ModelProvider(Protocol):
    @property
    def name(self) -> str:
        """What history calls it."""

    @property
    def max_tokens(self) -> int:
        """The longest reply to ask for. 0 for an agent with tools of its own, and no count."""

    def complete(self, call: ModelCall) -> Receipt:
        """Make the call, once. A `ServiceError` says that another try may succeed."""


class CallError(ServiceError):
    """A call that brought no reply. Only one that `is_transient` is tried again."""

    def __init__(
        self,
        fault: Fault,
        reason: str,
        *,
        is_transient: bool = False,
        is_billed: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(reason)
        self.fault, self.retry_after = fault, retry_after
        self.is_transient, self.is_billed = is_transient, is_billed
