"""Tolerant access to JSON from other programs, whose shape is not guaranteed."""

import json


class JsonFields:
    """A JSON object whose missing or wrongly typed fields read as empty values."""

    def __init__(self, value: object) -> None:
        self.values: dict[str, object] = value if isinstance(value, dict) else {}

    @classmethod
    def parse(cls, text: str) -> "JsonFields":
        """Parse a JSON object. Any other text gives an empty object."""
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls(None)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def get(self, name: str) -> object:
        return self.values.get(name)

    def text(self, *names: str) -> str:
        """Return the first non-empty string among the named fields, or an empty string."""
        return next((text for text in map(self.get, names) if isinstance(text, str) and text), "")

    def number(self, name: str) -> int | None:
        value = self.get(name)
        return value if type(value) is int and abs(value) < 1 << 63 else None

    def part(self, name: str) -> "JsonFields":
        """Return the object in a field."""
        return JsonFields(self.get(name))

    def parts(self, name: str) -> "list[JsonFields]":
        """Return the objects in a field that holds a list."""
        items = self.get(name)
        return list(map(JsonFields, items)) if isinstance(items, list) else []

    def texts(self, name: str) -> list[str]:
        """Return the strings in a field that holds either a string or a list of `{"text": ...}`."""
        texts = [self.text(name), *(part.text("text") for part in self.parts(name))]
        return list(filter(None, texts))
