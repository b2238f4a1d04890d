"""Read JSON whose shape nobody has promised."""

import json


class JsonFields:
    """A JSON object. A field that is missing, or of another type, reads as empty."""

    def __init__(self, value: object) -> None:
        self.values: dict[str, object] = value if isinstance(value, dict) else {}

    @classmethod
    def parse(cls, text: str) -> "JsonFields":
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls(None)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def get(self, name: str) -> object:
        return self.values.get(name)

    def text(self, *names: str) -> str:
        """Return the first of some fields that has a text."""
        return next((text for text in map(self.get, names) if isinstance(text, str) and text), "")

    def number(self, name: str) -> int | None:
        value = self.get(name)
        return value if type(value) is int and abs(value) < 1 << 63 else None

    def part(self, name: str) -> "JsonFields":
        return JsonFields(self.get(name))

    def parts(self, name: str) -> "list[JsonFields]":
        items = self.get(name)
        return list(map(JsonFields, items)) if isinstance(items, list) else []

    def texts(self, name: str) -> list[str]:
        """Return the texts of a message's content, which is a text or a list of parts."""
        texts = [self.text(name), *(part.text("text") for part in self.parts(name))]
        return list(filter(None, texts))
