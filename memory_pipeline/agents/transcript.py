"""One agent's calls in the log: the intent before each, and the receipt before it is read.

An agent that is started again takes the same path, and is handed what was recorded in place of
each call that it made before.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import msgspec

from memory_pipeline.agents.budget import Budget
from memory_pipeline.domain.agent_events import (
    AgentEnded,
    AgentStarted,
    CallAnswered,
    CallEvent,
    CallFailed,
    CallIntended,
    CallStopped,
    Decision,
)
from memory_pipeline.log import BlobStore
from memory_pipeline.prompts.request import ModelRequest
from memory_pipeline.system.processes import Deadline, Stopped
from memory_pipeline.system.text import replace_surrogates

Recorded = CallIntended | CallAnswered | CallFailed
"""The last word on a call. An intent alone means that the call was interrupted."""


class AgentTranscript:
    def __init__(
        self,
        agent: str,
        record: Callable[[CallEvent], object],
        blobs: BlobStore,
        budget: Budget,
        past: Iterable[CallEvent] = (),
    ) -> None:
        """`agent` is a relative path, under which its blobs go. `budget` has seen `past`."""
        self.agent, self.blobs, self.budget, self._record = agent, blobs, budget, record
        self.call = -1
        self.decision: Decision | None = None
        self._prompt = ""
        self._calls: dict[int, Recorded] = {}
        for event in (event for event in past if event.agent == agent):
            match event:
                case AgentStarted():
                    self._prompt = event.prompt
                case AgentEnded():
                    self.decision = event.decision
                case CallIntended() | CallAnswered() | CallFailed():
                    self._calls[event.call] = event

    def begin(
        self, render: Callable[[], ModelRequest], role: str, model: str, *, is_sandboxed: bool
    ) -> ModelRequest:
        """The prompt, which is rendered only the first time."""
        if not self._prompt:
            self._prompt = self.save_blob("prompt", msgspec.json.encode(render()))
            self.record(AgentStarted(self.agent, role, model, self._prompt, is_sandboxed))
        return msgspec.convert(self.load(self._prompt), ModelRequest)

    def advance(self) -> Recorded | None:
        """Go on to the next call. If it was made before, says what came of it."""
        self.call += 1
        return self._calls.get(self.call)

    def record_intent(self, tool: str | None, tokens: int = 0) -> None:
        self.record(CallIntended(self.agent, self.call, tool, tokens))

    @contextmanager
    def timing(self, deadline: Deadline) -> Iterator[None]:
        """For the call in the block, so that a stop does not forgive the time that it took."""
        try:
            yield
        except (Stopped, KeyboardInterrupt):
            self.record(CallStopped(self.agent, self.call, deadline.elapsed()))
            raise

    def end(self, decision: Decision) -> Decision:
        self.record(AgentEnded(self.agent, decision))
        return decision

    def record(self, event: CallEvent) -> None:
        self._record(event)
        self.budget.apply(event)

    def save_blob(self, kind: str, content: bytes | IO[bytes]) -> str:
        number = f"-{self.call}" if self.call >= 0 else ""
        return self.blobs.put(f"{self.agent}/{kind}{number}", content)

    def load(self, reference: str) -> Any:
        with self.blobs.open(reference) as file:
            # JSON can spell half a character, which no request could carry back.
            return json.loads(replace_surrogates(json.dumps(json.load(file), ensure_ascii=False)))
