"""Parse YAML into nodes, which know their lines and keep each value as it was written.

What comes out is never deep, nor much larger than the text, whatever its aliases repeat.
"""

# PyYAML's stubs have no types for the inside of a loader.
# mypy: allow-untyped-calls

from itertools import chain
from typing import NamedTuple

import yaml

from memory_pipeline.system.user_files import slip_in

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
    if slip := slip_in("\n".join(text.split("\n")[max(line - 2, 0) : line])):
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
