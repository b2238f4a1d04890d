"""The prompt and the exchanges since, of which the oldest give way when the window is full."""

import json
from typing import Any

import msgspec

from memory_pipeline.agents.errors import AgentError
from memory_pipeline.prompts.request import Block, Message, Request, merged, text_block

_DROPPED = (
    "Your {} earliest exchanges were dropped to make room. What they did to the files stands: "
    "look again at what you need."
)


class Conversation:
    def __init__(self, prompt: Request) -> None:
        self.prompt = prompt
        self.turns = 0
        self._exchanges: list[tuple[Message, Message]] = []
        self._dropped = 0

    def add(self, reply: list[Block], response: list[Block]) -> None:
        self._exchanges.append(
            ({"role": "assistant", "content": reply}, {"role": "user", "content": response})
        )

    def make_room(self, reason: str) -> None:
        """Drop the older half of the exchanges. A call goes with its result, and the last stays."""
        if not (count := len(self._exchanges) // 2):
            raise AgentError("context", f"{reason} Nothing is left that could be dropped.")
        del self._exchanges[:count]
        self._dropped += count

    def request(self) -> dict[str, Any]:
        notice = [text_block(_DROPPED.format(self._dropped))] if self._dropped else []
        later = [message for exchange in self._exchanges for message in exchange]
        messages = merged([*self.prompt.messages, {"role": "user", "content": notice}, *later])
        request: dict[str, Any] = msgspec.to_builtins(self.prompt)
        return request | {"messages": messages}


def estimate_tokens(request: dict[str, Any]) -> int:
    """On the high side for prose and code, since the model's tokenizer is not at hand."""
    return len(json.dumps(request, ensure_ascii=False).encode()) // 3
