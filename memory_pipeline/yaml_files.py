"""Read YAML, or JSON, into a struct. Every error names the file, the line and the field."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from memory_pipeline.errors import InputError, suggestion
from memory_pipeline.records.text import decode

T = TypeVar("T")
Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_Schema = dict[str, Any]
_MOST_BYTES, _MOST_VALUES = 4 << 20, 200_000
_KINDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a set of `key: value` lines",
    "null": "nothing",
}


def read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES >> 20} MB")
        return decode(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


class Document:
    """Data from a user, which knows where each of its values was written."""

    def __init__(self, origin: str, data: Any) -> None:
        self.origin, self.data = origin, data
        self._lines: dict[Place, int] = {}
        self._typed: dict[Place, object] = {}
        self._text = ""

    @classmethod
    def parse(cls, origin: str, text: str) -> "Document":
        """Every value is read as text first, so that the id `1.10` and the word `no` survive."""
        document = cls(origin, None)
        if text.lstrip().startswith("{"):  # JSON may be indented with tabs, which YAML may not.
            text = re.sub(r"(?m)^\s+", lambda found: found[0].replace("\t", " "), text)
        try:
            document._text, loader = text, yaml.SafeLoader(text)
            node = loader.get_single_node()
            document.data = document._value(loader, node, ()) if node else {}
        except yaml.MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            hint = " Put text with `:`, `?` or brackets in quotes." * ("expected" in str(error))
            problem = f"This is not valid YAML: {error.problem}.{hint}"
            raise InputError(f"{origin}{line}: {problem}") from error
        except yaml.YAMLError as error:
            raise InputError(f"{origin}: It has a character that YAML does not allow.") from error
        except RecursionError as error:
            raise InputError(f"{origin}: It is nested too deeply.") from error
        return document

    def error(self, place: Place, problem: str) -> InputError:
        known = (place[:size] for size in range(len(place), -1, -1) if place[:size] in self._lines)
        line = next((f":{self._lines[one]}" for one in known), "")
        return InputError(f"{self.origin}{line}: {problem}")

    def convert(self, kind: type[T], place: Place = ()) -> T:
        while True:
            try:
                return msgspec.convert(self.at(place), kind, strict=False)
            except msgspec.ValidationError as error:
                problem, _, path = str(error).partition(" - at `$")
                steps = re.findall(r"\.(\w+)|\[(\d+)\]", path)
                inner = tuple(name or int(position) for name, position in steps)
                if not self._retype((*place, *inner)):
                    choices = _schemas_at(kind, inner)
                    raise self._explained((*place, *inner), problem, choices) from error

    def at(self, place: Place) -> Any:
        value = self.data
        for step in place:
            value = value[step]
        return value

    def _retype(self, place: Place) -> bool:
        """Where text will not do, try what YAML would have made of it."""
        if place and place in self._typed:
            self.at(place[:-1])[place[-1]] = self._typed.pop(place)
            return True
        return False

    def _explained(self, place: Place, problem: str, schemas: list[_Schema]) -> InputError:
        name = next((f"`{step}`" for step in reversed(place) if isinstance(step, str)), "The file")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.S):
            hint = suggestion(
                unknown[1], {key for one in schemas for key in one.get("properties", ())}
            )
            return self.error((*place, unknown[1]), f"Unknown key {unknown[1]!r}. {hint}")
        if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
            return self.error(place, f"`{missing[1]}` is missing.")
        if wrong := re.fullmatch(r"Invalid (?:enum )?value (.*)", problem):
            choices = {str(word) for one in schemas for word in one.get("enum", ())}
            hint = suggestion(wrong[1].strip("'"), choices) if choices else ""
            return self.error(place, f"{name} cannot be {wrong[1]:.80}. {hint}".rstrip())
        if not problem.startswith("Expected"):
            return self.error(place, f"{problem.rstrip('.')}.")
        worded = re.sub(r"`([\w |]+)`", _in_words, problem.removeprefix("Expected "))
        worded = worded.replace("text of length >= 1", "some text").replace(", got", ", not")
        if place and isinstance(place[-1], int):
            keys = next((one["properties"] for one in schemas if "properties" in one), ())
            name, worded = (
                f"Each item of {name}",
                worded + "".join(f". Start it with `{key}:`" for key in list(keys)[:1]),
            )
        return self.error(place, f"{name} must be {worded}.")

    def _value(self, loader: yaml.SafeLoader, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(self._lines) > _MOST_VALUES:
            raise self.error((), f"It expands to over {_MOST_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(loader, one, (*place, n)) for n, one in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return dict(self._entries(loader, node, place))
        if self._text.startswith("!", node.start_mark.index):  # YAML would drop it, as a tag.
            raise self.error(place, "Put a value that starts with ! in quotes.")
        if node.tag.endswith((":int", ":float", ":bool")):
            with suppress(ValueError, KeyError):
                self._typed[place] = loader.construct_object(node)
        # JSON spells an emoji as two halves, which YAML leaves apart.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _entries(
        self, loader: yaml.SafeLoader, node: yaml.MappingNode, place: Place
    ) -> Iterator[tuple[str, Any]]:
        own: set[str] = set()
        for key, _ in node.value:
            self._lines[*place, str(key.value)] = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode) or key.value in own:
                twice = isinstance(key, yaml.ScalarNode) and f"`{key.value:.80}` is given twice."
                raise self.error((*place, str(key.value)), twice or "Put this value in quotes.")
            own.add(key.value)
        merged = yaml.MappingNode(node.tag, list(node.value))
        loader.flatten_mapping(merged)
        for key, value in merged.value:
            if node.flow_style and key.end_mark.index == value.start_mark.index:
                problem = f"{key.value!r:.80} has no value. Put a text that has a comma in quotes."
                raise self.error((*place, key.value), problem)
            if not value.tag.endswith(":null"):  # A key with no value is as good as left out.
                yield key.value, self._value(loader, value, (*place, key.value))


def from_python(origin: str, data: object) -> Document:
    try:
        return Document(origin, json.loads(msgspec.json.encode(data, enc_hook=_path)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: {error}.") from error


def _path(value: object) -> str:
    if not isinstance(value, Path):
        raise TypeError(f"A {type(value).__name__} cannot be part of it")
    return str(value)


def _in_words(kinds: re.Match[str]) -> str:
    names = kinds[1].split(" | ")
    return " or ".join(_KINDS.get(one, one) for one in names if one != "null" or len(names) == 1)


def _schemas_at(kind: type, place: Place) -> list[_Schema]:
    """What may stand at a place, by the type's own JSON Schema."""
    whole = msgspec.json.schema(kind)

    def options(one: _Schema) -> list[_Schema]:
        one = whole["$defs"][one["$ref"].rpartition("/")[2]] if "$ref" in one else one
        return [leaf for each in one.get("anyOf", ()) for leaf in options(each)] or [one]

    found = options(whole)
    for step in place:
        inner = (one.get("properties", {}).get(step) or one.get("items") for one in found)
        found = [leaf for one in inner if one for leaf in options(one)]
    return found
