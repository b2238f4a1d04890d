"""Events as the log holds them: the name of a struct, and its fields as JSON."""

from typing import Any, Generic, TypeVar, get_args

import msgspec

from memory_pipeline.domain.errors import StoreError
from memory_pipeline.log import Entry

E = TypeVar("E")


class Codec(Generic[E]):
    def __init__(self, union: Any) -> None:
        self._types = {kind.__name__: kind for kind in get_args(union)}

    def encode(self, event: E, author: str = "") -> tuple[str, bytes]:
        fields = {**msgspec.to_builtins(event), "author": author} if author else event
        return type(event).__name__, msgspec.json.encode(fields)

    def decode(self, entry: Entry) -> E:
        return self.parse(entry.type, entry.data)

    def parse(self, kind: str, data: bytes) -> E:
        try:
            event: E = msgspec.json.decode(data, type=self._types[kind])
        except (KeyError, msgspec.ValidationError) as error:
            raise StoreError(
                f"The log has a {kind} event, written by a newer Poimen. Upgrade Poimen."
            ) from error
        return event
