"""Conversion between event structs and the form in the log: a type name and JSON data."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar, get_args

import msgspec

from memory_pipeline.domain.errors import StoreError

E = TypeVar("E")

TextRewriter = Callable[[str, str], str]
"""Maps a field's name and a string in it to a new string. In user-keyed data the name is empty."""

_USER_KEYED_FIELDS = frozenset(["meta", "parameters", "variables", "rules"])


class StoredEvent(Protocol):
    """The part of a log entry that a codec reads."""

    @property
    def type(self) -> str: ...

    @property
    def data(self) -> bytes: ...


class Codec(Generic[E]):
    """The encoder and decoder for a union of event structs, each tagged by its class name."""

    def __init__(self, union: Any) -> None:
        self._types = {kind.__name__: kind for kind in get_args(union)}

    def encode(self, event: E, author: str = "") -> tuple[str, bytes]:
        fields = {**msgspec.to_builtins(event), "author": author} if author else event
        return type(event).__name__, msgspec.json.encode(fields)

    def decode(self, entry: StoredEvent) -> E:
        return self.parse(entry.type, entry.data)

    def parse(self, kind: str, data: bytes) -> E:
        try:
            event: E = msgspec.json.decode(data, type=self._types[kind])
        except (KeyError, msgspec.ValidationError) as error:
            raise StoreError(
                f"The log has a {kind} event, written by a newer Poimen. Upgrade Poimen."
            ) from error
        return event


def rewrite_texts(data: bytes, change: TextRewriter) -> bytes:
    """Apply a function to each string in an event's JSON. Unchanged data keeps its bytes."""
    old = msgspec.json.decode(data)
    new = _rewrite_value("event", old, change)
    return data if new == old else msgspec.json.encode(new)


def _rewrite_value(field: str, value: Any, change: TextRewriter) -> Any:
    if isinstance(value, dict) and (not field or field in _USER_KEYED_FIELDS):
        return {change("", key): _rewrite_value("", item, change) for key, item in value.items()}
    if isinstance(value, dict):
        return {key: _rewrite_value(key, item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_rewrite_value(field, item, change) for item in value]
    return change(field, value) if isinstance(value, str) else value
