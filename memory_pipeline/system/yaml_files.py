"""Read YAML, or JSON, into a struct. Every error names the file, the line and the field."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce

# PyYAML's stubs have no types for the inside of a loader.
# mypy: allow-untyped-calls
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import yaml

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.system.text import normalize_key, typo_hint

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


_MOST_DEPTH = 100
_GROWTH, _ALLOWANCE = 10, 100_000


class YamlError(ValueError):
    """`problem` follows a colon and ends a sentence. `line` counts from 1."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line, self.problem = line, problem


def compose(text: str) -> list[yaml.Node]:
    """The documents of a text. Raises `YamlError`."""
    try:
        return _Loader(text).documents()
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise YamlError(line, f"it cannot have the character U+{error.character:04X}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YamlError(line, f"{error.problem}. {_advice(text, error, line)}".rstrip()) from error


def compose_one(text: str) -> yaml.Node | None:
    """`None` for a text with no value in it."""
    nodes = compose(text)
    if nodes[1:]:
        raise YamlError(nodes[1].start_mark.line + 1, "a second document starts here.")
    return nodes[0] if nodes else None


def entries(node: yaml.MappingNode) -> list[tuple[yaml.Node, yaml.Node]]:
    """Those whose keys are text, with those that `<<` brings in. Each key comes once."""
    merged, own = [], []
    for key, value in node.value:
        if key.tag.endswith(":merge"):
            others = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if not all(isinstance(other, yaml.MappingNode) for other in others):
                raise YamlError(key.start_mark.line + 1, "`<<` must name `key: value` lines.")
            merged += [entry for other in reversed(others) for entry in entries(other)]
        elif isinstance(key, yaml.ScalarNode):
            own.append((key, value))
    return list({key.value: (key, value) for key, value in merged + own}.values())


def scalar(node: yaml.Node) -> str:
    """JSON spells an emoji as two halves, which YAML leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _advice(text: str, error: yaml.MarkedYAMLError, line: int) -> str:
    """A slip often shows only on the line after it."""
    if "'\\t'" in str(error.problem):
        return "Replace the tab with spaces."
    if slip := typo_hint("\n".join(text.split("\n")[max(line - 2, 0) : line])):
        return slip
    return "Put text with `:`, `?` or brackets in quotes." if "expected" in str(error) else ""


class _Extent(NamedTuple):
    """Of a node with its aliases written out."""

    size: int
    depth: int


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._room = _GROWTH * len(text) + _ALLOWANCE
        self._extents: dict[yaml.Node, _Extent] = {}

    def documents(self) -> list[yaml.Node]:
        nodes = []
        try:
            while self.check_node() and (node := self.get_node()):
                nodes.append(node)
                self._room -= self._extents[node].size
        except (ValueError, OverflowError) as error:
            raise self._refusal("an escape or a number is out of range") from error
        return nodes

    def scan_to_next_token(self) -> None:
        """YAML allows a tab wherever it does not indent, and PyYAML nowhere."""
        if self.flow_level + len(self.indents) > _MOST_DEPTH:
            raise self._refusal("it is nested too deeply")
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        node = super().compose_node(parent, index)
        assert node
        if node.end_mark is None:
            raise self._refusal("an alias is inside its own anchor")
        if node not in self._extents:  # Otherwise, this is an alias of it.
            self._extents[node] = extent = self._extent(node)
            if extent.depth > _MOST_DEPTH:
                raise self._refusal("it is nested too deeply")
            if extent.size > self._room:
                raise self._refusal(f"its aliases make it over {_GROWTH} times as long")
        return node

    def _extent(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(len(node.value) + 1, 0)
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes, depths = zip(_Extent(1, 0), *(self._extents[one] for one in children), strict=True)
        return _Extent(sum(sizes), max(depths) + 1)

    def _refusal(self, problem: str) -> yaml.MarkedYAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())


T = TypeVar("T")
KeyPath = tuple[str | int, ...]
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


class YamlDocument:
    """Data from a user, which knows where each of its values was written."""

    def __init__(self, origin: str, data: Any) -> None:
        self.origin, self.data = origin, data
        self._lines: dict[KeyPath, int] = {}
        self._typed: dict[KeyPath, object] = {}
        """Like `_lines`, by places whose keys are folded."""
        self._text = ""

    @classmethod
    def parse(cls, origin: str, text: str) -> "YamlDocument":
        """Every value is read as text first, so that the id `1.10` and the word `no` survive."""
        document = cls(origin, None)
        document._text = text
        try:
            node = compose_one(text)
            document.data = document._value(node, ()) if node else {}
        except YamlError as error:
            raise InputError(f"{origin}:{error.line}: This is not valid YAML: {error}") from error
        return document

    def error(self, place: KeyPath, problem: str) -> InputError:
        place = tuple(normalize_key(step) if isinstance(step, str) else step for step in place)
        known = (place[:size] for size in range(len(place), -1, -1) if place[:size] in self._lines)
        line = next((f":{self._lines[one]}" for one in known), "")
        return InputError(f"{self.origin}{line}: {problem}")

    def respell(self, kind: type) -> None:
        """Spell the keys, the keywords, the switches and the numbers as a type has them."""
        self.data = self._respelled(self.data, shape_of(kind), ())

    def convert(self, kind: type[T], place: KeyPath = ()) -> T:
        """After `respell`."""
        try:
            return msgspec.convert(self.at(place), kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", path)
            inner = tuple(name or int(position) for name, position in steps)
            shape = reduce(Shape.inside, inner, shape_of(cast(type, kind)))
            raise self._explained((*place, *inner), problem, shape) from error

    def at(self, place: KeyPath) -> Any:
        value = self.data
        for step in place:
            value = value[step]
        return value

    def _respelled(self, value: Any, shape: Shape, place: KeyPath) -> Any:
        """Where text will not do, a value becomes what YAML would have made of it."""
        match value:
            case _ if shape.is_open:
                return value
            case dict():
                return dict(self._respelled_entries(value, shape, place))
            case list():
                items = shape.inside(0)
                return [self._respelled(one, items, (*place, n)) for n, one in enumerate(value)]
            case str() if normalize_key(value) in shape.keywords:
                return normalize_key(value)
            case str() if place in self._typed and shape.takes(self._typed[place]):
                return value if shape.takes(value) else self._typed[place]
        return value

    def _respelled_entries(
        self, given: dict[str, Any], shape: Shape, place: KeyPath
    ) -> Iterator[tuple[str, Any]]:
        """A second spelling of one key is left as it is, to be refused."""
        free = shape.keys - given.keys()
        for key, value in given.items():
            name = normalize_key(key)
            own = name if name in free else key
            free.discard(name)
            yield own, self._respelled(value, shape.inside(name), (*place, name))

    def _explained(self, place: KeyPath, problem: str, shape: Shape) -> InputError:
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

    def _value(self, node: yaml.Node, place: KeyPath) -> Any:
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

    def _entries(self, node: yaml.MappingNode, place: KeyPath) -> Iterator[tuple[str, Any]]:
        own: set[str] = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error_at(key, "Put this value in quotes.")
            if key.value in own:
                raise self._error_at(key, f"`{scalar(key):.80}` is given twice.")
            own.add(key.value)
        for key, value in entries(node):
            name = scalar(key)
            self._lines[*place, normalize_key(name)] = key.start_mark.line + 1
            if node.flow_style and key.end_mark.index == value.start_mark.index:
                problem = f"{name!r:.80} has no value. Put a text that has a comma in quotes."
                raise self._error_at(key, problem)
            if not value.tag.endswith(":null"):  # A key with no value is as good as left out.
                yield name, self._value(value, (*place, normalize_key(name)))

    def _error_at(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.origin}:{node.start_mark.line + 1}: {problem}")


def from_python(origin: str, data: object) -> YamlDocument:
    try:
        return YamlDocument(origin, json.loads(msgspec.json.encode(data, enc_hook=_path)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: {error}.") from error


def _path(value: object) -> str:
    if not isinstance(value, Path):
        raise TypeError(f"A {type(value).__name__} cannot be part of it")
    return str(value)


def _in_words(kinds: re.Match[str]) -> str:
    names = kinds[1].split(" | ")
    return " or ".join(_KINDS.get(one, one) for one in names if one != "null" or len(names) == 1)
