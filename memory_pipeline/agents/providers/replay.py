"""The provider that returns scripted replies instead of calling a model."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import msgspec

from memory_pipeline.agents.providers import CallError, ModelCall, Receipt
from memory_pipeline.domain.errors import InputError
from memory_pipeline.prompts.registry import json_object, read_prompt_file


class ReplayProvider:
    name = "scripted replies"
    max_tokens = 1

    def __init__(self, receipts: Mapping[str, Sequence[Receipt]]) -> None:
        """`receipts` maps an agent's name or a glob to its replies. The first matching key wins."""
        self._receipts = receipts

    @classmethod
    def from_file(cls, path: str) -> Self:
        script = json_object(read_prompt_file(Path(path)))
        try:
            return cls(msgspec.convert(script, dict[str, list[dict[str, Any]]]))
        except msgspec.ValidationError as error:
            raise InputError(f"{path} must give each agent a list of replies: {error}.") from error

    def complete(self, call: ModelCall) -> Receipt:
        fitting = (self._receipts[key] for key in self._receipts if fnmatchcase(call.agent, key))
        replies = next(fitting, ())
        if call.turn >= len(replies):
            reason = f"The script has no reply {call.turn + 1} for {call.agent}."
            raise CallError("rejected", reason)
        return {**replies[call.turn], "usage": {}}
