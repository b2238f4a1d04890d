"""Read YAML, or JSON, into a struct. Every error names the file, the line and the field."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
import yaml

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.system.shapes import Shape, shape_of
from memory_pipeline.system.user_files import folded
from memory_pipeline.system.yaml_nodes import YamlError, compose_one, entries, scalar

T = TypeVar("T")
Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_MOST_VALUES, _MOST_DIGITS = 200_000, 100
_KINDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a set of `key: value` lines",
    "null": "nothing",
}


class Document:
    """Data from a user, which knows where each of its values was written."""

    def __init__(self, origin: str, data: Any) -> None:
        self.origin, self.data = origin, data
        self._lines: dict[Place, int] = {}
        self._typed: dict[Place, object] = {}
        """Like `_lines`, by places whose keys are folded."""
        self._text = ""

    @classmethod
    def parse(cls, origin: str, text: str) -> "Document":
        """Every value is read as text first, so that the id `1.10` and the word `no` survive."""
        document = cls(origin, None)
        document._text = text
        try:
            node = compose_one(text)
            document.data = document._value(node, ()) if node else {}
        except YamlError as error:
            raise InputError(f"{origin}:{error.line}: This is not valid YAML: {error}") from error
        return document

    def error(self, place: Place, problem: str) -> InputError:
        place = tuple(folded(step) if isinstance(step, str) else step for step in place)
        known = (place[:size] for size in range(len(place), -1, -1) if place[:size] in self._lines)
        line = next((f":{self._lines[one]}" for one in known), "")
        return InputError(f"{self.origin}{line}: {problem}")

    def respell(self, kind: type) -> None:
        """Spell the keys, the keywords, the switches and the numbers as a type has them."""
        self.data = self._respelled(self.data, shape_of(kind), ())

    def convert(self, kind: type[T], place: Place = ()) -> T:
        """After `respell`."""
        try:
            return msgspec.convert(self.at(place), kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", path)
            inner = tuple(name or int(position) for name, position in steps)
            shape = reduce(Shape.inside, inner, shape_of(cast(type, kind)))
            raise self._explained((*place, *inner), problem, shape) from error

    def at(self, place: Place) -> Any:
        value = self.data
        for step in place:
            value = value[step]
        return value

    def _respelled(self, value: Any, shape: Shape, place: Place) -> Any:
        """Where text will not do, a value becomes what YAML would have made of it."""
        match value:
            case _ if shape.is_open:
                return value
            case dict():
                return dict(self._respelled_entries(value, shape, place))
            case list():
                items = shape.inside(0)
                return [self._respelled(one, items, (*place, n)) for n, one in enumerate(value)]
            case str() if folded(value) in shape.keywords:
                return folded(value)
            case str() if place in self._typed and shape.takes(self._typed[place]):
                return value if shape.takes(value) else self._typed[place]
        return value

    def _respelled_entries(
        self, given: dict[str, Any], shape: Shape, place: Place
    ) -> Iterator[tuple[str, Any]]:
        """A second spelling of one key is left as it is, to be refused."""
        free = shape.keys - given.keys()
        for key, value in given.items():
            name = folded(key)
            own = name if name in free else key
            free.discard(name)
            yield own, self._respelled(value, shape.inside(name), (*place, name))

    def _explained(self, place: Place, problem: str, shape: Shape) -> InputError:
        name = next((f"`{step}`" for step in reversed(place) if isinstance(step, str)), "The file")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.S):
            hint = suggestion(unknown[1], shape.keys)
            return self.error((*place, unknown[1]), f"Unknown key {unknown[1]!r}. {hint}")
        if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
            return self.error(place, f"`{missing[1]}` is missing.")
        if wrong := re.fullmatch(r"Invalid (?:enum )?value (.*)", problem):
            hint = suggestion(wrong[1].strip("'"), shape.keywords) if shape.keywords else ""
            return self.error(place, f"{name} cannot be {wrong[1]:.80}. {hint}".rstrip())
        if not problem.startswith("Expected"):
            return self.error(place, f"{problem.rstrip('.')}.")
        worded = re.sub(r"`([\w |]+)`", _in_words, problem.removeprefix("Expected "))
        worded = worded.replace("text of length >= 1", "some text").replace(", got", ", not")
        if place and isinstance(place[-1], int):
            name = f"Each item of {name}"
            worded += "".join(f". Start it with `{key}:`" for key in list(shape.keys)[:1])
        return self.error(place, f"{name} must be {worded}.")

    def _value(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(self._lines) > _MOST_VALUES:
            raise self.error((), f"It has over {_MOST_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(one, (*place, n)) for n, one in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return dict(self._entries(node, place))
        if self._text.startswith("!", node.start_mark.index):  # YAML would drop it, as a tag.
            raise self.error(place, "Put a value that starts with ! in quotes.")
        if node.tag.endswith((":int", ":float", ":bool")) and len(node.value) <= _MOST_DIGITS:
            with suppress(ValueError, LookupError, yaml.YAMLError):
                self._typed[place] = yaml.constructor.SafeConstructor().construct_object(node)
        return scalar(node)

    def _entries(self, node: yaml.MappingNode, place: Place) -> Iterator[tuple[str, Any]]:
        own: set[str] = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error_at(key, "Put this value in quotes.")
            if key.value in own:
                raise self._error_at(key, f"`{scalar(key):.80}` is given twice.")
            own.add(key.value)
        for key, value in entries(node):
            name = scalar(key)
            self._lines[*place, folded(name)] = key.start_mark.line + 1
            if node.flow_style and key.end_mark.index == value.start_mark.index:
                problem = f"{name!r:.80} has no value. Put a text that has a comma in quotes."
                raise self._error_at(key, problem)
            if not value.tag.endswith(":null"):  # A key with no value is as good as left out.
                yield name, self._value(value, (*place, folded(name)))

    def _error_at(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.origin}:{node.start_mark.line + 1}: {problem}")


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
