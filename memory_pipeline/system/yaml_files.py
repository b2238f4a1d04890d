"""Reading and writing of YAML and JSON, with errors that name the file, the line and the field.

ruamel.yaml parses the text into nodes, which keep their lines, and msgspec validates the data
against a struct. Scalars stay text until the struct asks for another type, so that the id `1.10`
and the goal `no` survive.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.system.text import normalize_key, typo_hint

T = TypeVar("T")
KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead from a document's root to a value."""
_Types = list[inspect.Type]
"""The types that a value may have: the members of a union, or just one."""

_MAX_DEPTH, _MAX_VALUES = 100, 200_000
_MAX_ALIAS_GROWTH, _ALIAS_ALLOWANCE = 10, 100_000
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a set of `key: value` lines",
    "null": "nothing",
}


class YamlError(ValueError):
    """A syntax error. `line` counts from 1, and `problem` is worded to follow a colon."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line, self.problem = line, problem


class YamlDocument:
    """A user's data, with the name of its file and the line of each value for error messages."""

    def __init__(self, origin: str, data: Any) -> None:
        self.origin, self.data = origin, data
        self._lines: dict[KeyPath, int] = {}

    @classmethod
    def parse(cls, origin: str, text: str) -> "YamlDocument":
        """Parse one YAML document into dicts, lists and strings."""
        document = cls(origin, None)
        try:
            node = compose_one(text)
            document.data = document._load(node, (), text) if node else {}
        except YamlError as error:
            raise InputError(f"{origin}:{error.line}: This is not valid YAML: {error}") from error
        return document

    def respell(self, kind: type) -> None:
        """Normalize keys, keywords, numbers and booleans in `data` to suit the struct `kind`."""
        self.data = _respell(self.data, _types_of(kind))

    def convert(self, kind: type[T], path: KeyPath = ()) -> T:
        """Validate the value at a path and return it as `kind`. Call `respell` first."""
        value = reduce(lambda parent, step: parent[step], path, self.data)
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, location = str(error).partition(" - at `$")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", location)
            inner = tuple(name or int(position) for name, position in steps)
            types = reduce(_child_types, inner, _types_of(kind))  # type: ignore[arg-type]
            raise self._explain((*path, *inner), problem, types) from error

    def error(self, path: KeyPath, problem: str) -> InputError:
        """Return an `InputError` with the line of the value at a key path, or of its parent."""
        path = tuple(normalize_key(step) if isinstance(step, str) else step for step in path)
        lines = (self._lines.get(path[:size]) for size in range(len(path), -1, -1))
        line = next((f":{line}" for line in lines if line), "")
        return InputError(f"{self.origin}{line}: {problem}")

    def _explain(self, path: KeyPath, problem: str, types: _Types) -> InputError:
        """Reword a msgspec validation error for someone who writes YAML."""
        name = next((f"`{step}`" for step in reversed(path) if isinstance(step, str)), "The file")
        keys, keywords = list(_fields(types)), _keywords(types)
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.S):
            hint = suggestion(unknown[1], keys)
            return self.error((*path, unknown[1]), f"Unknown key {unknown[1]!r}. {hint}")
        if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
            return self.error(path, f"`{missing[1]}` is missing.")
        if wrong := re.fullmatch(r"Invalid (?:enum )?value (.*)", problem):
            hint = suggestion(wrong[1].strip("'"), keywords) if keywords else ""
            return self.error(path, f"{name} cannot be {wrong[1]:.80}. {hint}".rstrip())
        if not problem.startswith("Expected"):
            return self.error(path, f"{problem.rstrip('.')}.")
        expected = re.sub(r"`([\w |]+)`", _describe_types, problem.removeprefix("Expected "))
        expected = expected.replace("text of length >= 1", "some text").replace(", got", ", not")
        if path and isinstance(path[-1], int):
            name = f"Each item of {name}"
            expected += f". Start it with `{keys[0]}:`" if keys else ""
        return self.error(path, f"{name} must be {expected}.")

    def _load(self, node: Node, path: KeyPath, text: str) -> Any:
        self._lines.setdefault(path, node.start_mark.line + 1)
        if len(self._lines) > _MAX_VALUES:
            raise self.error((), f"It has over {_MAX_VALUES:,} values.")
        if isinstance(node, SequenceNode):
            return [self._load(item, (*path, n), text) for n, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return dict(self._load_entries(node, path, text))
        if text.startswith("!", node.start_mark.index):  # YAML would drop that word, as a tag.
            raise self.error(path, "Put a value that starts with ! in quotes.")
        return scalar(node)

    def _load_entries(
        self, node: MappingNode, path: KeyPath, text: str
    ) -> Iterator[tuple[str, Any]]:
        seen: set[str] = set()
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error_at(key, "Put this value in quotes.")
            if key.value in seen:
                raise self._error_at(key, f"`{scalar(key):.80}` is given twice.")
            seen.add(key.value)
        for key, value in entries(node):
            name = scalar(key)
            self._lines[child := (*path, normalize_key(name))] = key.start_mark.line + 1
            if node.flow_style and key.end_mark.index == value.start_mark.index:
                problem = f"{name!r:.80} has no value. Put a text that has a comma in quotes."
                raise self._error_at(key, problem)
            if not str(value.tag).endswith(":null"):  # A key with no value counts as left out.
                yield name, self._load(value, child, text)

    def _error_at(self, node: Node, problem: str) -> InputError:
        return InputError(f"{self.origin}:{node.start_mark.line + 1}: {problem}")


def from_python(origin: str, data: object) -> YamlDocument:
    """Wrap Python data as a `YamlDocument` for validation. `Path` values become strings."""
    try:
        return YamlDocument(origin, json.loads(msgspec.json.encode(data, enc_hook=_encode_path)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: {error}.") from error


def dump_yaml(data: dict[str, Any]) -> str:
    """Return data as block-style YAML, with its keys in their own order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # Quotes `no` and `on`, which many readers take for booleans.
    yaml.default_flow_style, yaml.width = False, 10_000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, stream := StringIO())
    return stream.getvalue().removeprefix("%YAML 1.1\n---").lstrip()


def compose(text: str) -> list[Node]:
    """Parse each document into nodes. Raise `YamlError` on bad syntax, depth or an alias bomb."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    yaml.composer.warn_double_anchors = False
    try:
        documents = list(yaml.compose_all(text))
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise YamlError(line, f"it cannot have the character U+{error.character:04X}.") from error
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YamlError(line, f"{error.problem}. {_advice(text, error, line)}".rstrip()) from error
    except (AssertionError, KeyError, OverflowError, ValueError) as error:
        problem = "an escape, a number or the %YAML version is out of range."
        raise YamlError(yaml.scanner.line, problem) from error
    room = _MAX_ALIAS_GROWTH * len(text) + _ALIAS_ALLOWANCE
    for document in documents:
        room -= _measure(document, room, {})[0]
    return documents


def compose_one(text: str) -> Node | None:
    """Parse a text of one document into a node. Return `None` if the text has no value."""
    nodes = compose(text)
    if nodes[1:]:
        raise YamlError(nodes[1].start_mark.line + 1, "a second document starts here.")
    return nodes[0] if nodes else None


def entries(node: MappingNode) -> list[tuple[Node, Node]]:
    """Return a mapping's pairs that have scalar keys, each key once, with `<<` merges applied."""
    merged, own = [], []
    for key, value in node.value:
        if key.tag.endswith(":merge"):
            others = value.value if isinstance(value, SequenceNode) else [value]
            if not all(isinstance(other, MappingNode) for other in others):
                raise YamlError(key.start_mark.line + 1, "`<<` must name `key: value` lines.")
            merged += [entry for other in reversed(others) for entry in entries(other)]
        elif isinstance(key, ScalarNode):
            own.append((key, value))
    return list({key.value: (key, value) for key, value in merged + own}.values())


def scalar(node: Node) -> str:
    """Return a scalar node's text, joining the surrogate pairs in which JSON spells an emoji."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Scanner(Scanner):
    """A scanner that limits nesting, and allows a tab wherever it does not indent, as YAML does."""

    line = 1

    def scan_to_next_token(self) -> None:
        if self.flow_level + len(self.indents) > _MAX_DEPTH:
            raise MarkedYAMLError(None, None, "it is nested too deeply", self.reader.get_mark())
        super().scan_to_next_token()
        while self.reader.peek() == "\t" and not self.allow_simple_key:
            self.reader.forward()
            super().scan_to_next_token()
        self.line = self.reader.line + 1


def _measure(node: Node, room: int, known: dict[Node, tuple[int, int] | None]) -> tuple[int, int]:
    """Return a node's size and depth with its aliases expanded, and refuse it if either is huge."""
    if isinstance(node, ScalarNode):
        return len(node.value) + 1, 0
    line = node.start_mark.line + 1
    if node not in known:
        known[node] = None
        children = chain(*node.value) if isinstance(node, MappingNode) else node.value
        extents = [(1, 0), *(_measure(child, room, known) for child in children)]
        known[node] = sum(size for size, _ in extents), max(depth for _, depth in extents) + 1
    if not (extent := known[node]):
        raise YamlError(line, "an alias is inside its own anchor.")
    if extent[0] > room:
        raise YamlError(line, f"its aliases make it over {_MAX_ALIAS_GROWTH} times as long.")
    if extent[1] > _MAX_DEPTH:
        raise YamlError(line, "it is nested too deeply.")
    return extent


def _advice(text: str, error: MarkedYAMLError, line: int) -> str:
    if "'\\t'" in str(error.problem):
        return "Replace the tab with spaces."
    if "undefined alias" in str(error.problem):
        return "Put text that starts with `*` in quotes."
    # The parser often stops on the line after a typo.
    if hint := typo_hint("\n".join(text.split("\n")[max(line - 2, 0) : line])):
        return hint
    return "Put text with `:`, `?` or brackets in quotes." if "expected" in str(error) else ""


def _respell(value: Any, types: _Types) -> Any:
    if not types or inspect.AnyType() in types:
        return value
    if isinstance(value, list):
        item_types = _child_types(types, 0)
        return [_respell(item, item_types) for item in value]
    if isinstance(value, dict):
        respelled, unused = {}, _fields(types).keys() - value.keys()
        for key, item in value.items():
            # A second spelling of one key is left as it is, so that validation refuses it.
            name = normalize_key(key)
            respelled[name if name in unused else key] = _respell(item, _child_types(types, name))
            unused.discard(name)
        return respelled
    return _parse_scalar(value, types) if isinstance(value, str) else value


def _parse_scalar(text: str, types: _Types) -> object:
    word, accepted = normalize_key(text), set(map(type, types))
    if word in _keywords(types):
        return word
    if inspect.StrType in accepted:
        return text
    if accepted & {inspect.IntType, inspect.FloatType}:
        with suppress(ValueError):
            base = 10 if word.lstrip("+-").isdecimal() else 0  # Base 0 reads 0x1f, but not 010.
            return int(word, base) if re.fullmatch(r"[-+]?\w{1,100}", word) else float(word)
    return _SWITCHES.get(word, text) if inspect.BoolType in accepted else text


@cache
def _types_of(kind: Any) -> _Types:
    return _union_members(inspect.type_info(kind))


def _union_members(kind: inspect.Type) -> _Types:
    if isinstance(kind, inspect.UnionType):
        return [member for option in kind.types for member in _union_members(option)]
    return _union_members(kind.type) if isinstance(kind, inspect.Metadata) else [kind]


def _fields(types: _Types) -> dict[str, _Types]:
    """Return the types of each field of the structs among some types, their tags included."""
    fields: dict[str, _Types] = {}
    for struct in (kind for kind in types if isinstance(kind, inspect.StructType)):
        if struct.tag_field:
            fields.setdefault(struct.tag_field, []).append(inspect.LiteralType((str(struct.tag),)))
        for field in struct.fields:
            fields.setdefault(field.encode_name, []).extend(_union_members(field.type))
    return fields


def _child_types(types: _Types, step: str | int) -> _Types:
    """Return the types of a struct's field, or else of a container's items."""
    items = (getattr(kind, "item_type", getattr(kind, "value_type", None)) for kind in types)
    return _fields(types).get(str(step)) or [*chain(*map(_union_members, filter(None, items)))]


def _keywords(types: _Types) -> set[str]:
    literals = (kind for kind in types if isinstance(kind, inspect.LiteralType))
    return {str(value) for literal in literals for value in literal.values}


def _describe_types(union: re.Match[str]) -> str:
    names = [name for name in union[1].split(" | ") if name != "null"] or ["null"]
    return " or ".join(_TYPE_NAMES.get(name, name) for name in names)


def _encode_path(value: object) -> str:
    if not isinstance(value, Path):
        raise TypeError(f"A {type(value).__name__} cannot be part of it")
    return str(value)
