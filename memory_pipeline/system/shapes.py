"""What may stand at each place of a struct, by the type's own JSON Schema."""

from functools import cache
from typing import Any

import msgspec

_Schema = dict[str, Any]
_TYPES = {str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}}


class Shape:
    def __init__(self, schemas: list[_Schema], definitions: dict[str, _Schema]) -> None:
        self._definitions = definitions
        self._options = [option for schema in schemas for option in self._choices(schema)]
        self._inner: dict[str | None, Shape] = {}
        self.keys = {key: 0 for one in self._options for key in one.get("properties", ())}.keys()
        self.keywords = {str(word) for one in self._options for word in one.get("enum", ())}
        self.is_open = not any(self._options)
        """The type says nothing about this place."""

    def inside(self, step: str | int) -> "Shape":
        """That of a field, or else of any item."""
        key = str(step) if step in self.keys else None
        if key not in self._inner:
            schemas = (
                one.get("properties", {}).get(key)
                or one.get("items", one.get("additionalProperties"))
                for one in self._options
            )
            self._inner[key] = Shape(list(filter(None, schemas)), self._definitions)
        return self._inner[key]

    def takes(self, value: object) -> bool:
        """Whether any value of this one's type will do."""
        types = (one.get("type") for one in self._options if "enum" not in one)
        return not _TYPES[type(value)].isdisjoint(types)

    def _choices(self, schema: _Schema) -> list[_Schema]:
        if "$ref" in schema:
            schema = self._definitions[schema["$ref"].rpartition("/")[2]]
        return [one for each in schema.get("anyOf", ()) for one in self._choices(each)] or [schema]


@cache
def shape_of(kind: Any) -> Shape:
    whole = msgspec.json.schema(kind)
    return Shape([whole], whole.get("$defs", {}))
