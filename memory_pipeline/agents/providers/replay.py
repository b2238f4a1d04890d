"""Replies that were recorded, or written out, in place of a model."""

import json
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import msgspec

from memory_pipeline.agents.providers import Call, CallError, Receipt
from memory_pipeline.errors import InputError
from memory_pipeline.log import BlobStore
from memory_pipeline.prompts.registry import json_object, read_source
from memory_pipeline.records.calls import CallAnswered, CallIntended


class ReplayProvider:
    name = "scripted replies"
    max_tokens = 1

    def __init__(self, receipts: Mapping[str, Sequence[Receipt]]) -> None:
        """Each key is an agent's name, or a pattern with `*`. The first that fits is used."""
        self._receipts = receipts

    @classmethod
    def from_file(cls, path: str) -> Self:
        given = json_object(read_source(Path(path)))
        try:
            return cls(msgspec.convert(given, dict[str, list[dict[str, Any]]]))
        except msgspec.ValidationError as error:
            raise InputError(f"{path} must give each agent a list of replies: {error}.") from error

    @classmethod
    def from_events(cls, events: Iterable[object], blobs: BlobStore) -> Self:
        receipts: dict[str, list[Receipt]] = {}
        to_the_model = set()
        for event in events:
            match event:
                case CallIntended(agent, call, None):
                    to_the_model.add((agent, call))
                case CallAnswered(agent, call, receipt) if (agent, call) in to_the_model:
                    with blobs.open(receipt) as file:
                        receipts.setdefault(agent, []).append(json.load(file))
        return cls(receipts)

    def complete(self, call: Call) -> Receipt:
        fitting = (own for key, own in self._receipts.items() if fnmatchcase(call.agent, key))
        replies = next(fitting, ())
        if call.turn >= len(replies):
            raise CallError(
                "rejected", f"The script has no reply {call.turn + 1} for {call.agent}."
            )
        return {**replies[call.turn], "usage": {}}
