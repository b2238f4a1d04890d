"""Read JSON with comments and trailing commas, and change values without touching other text."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
# In each pattern, the first branch skips all text up to the next thing that the group captures.
_COMMENT = re.compile(rf'(?:[^"/]++|{_STRING})++|(//[^\r\n]*|/\*[\s\S]*?\*/)')
_TRAILING_COMMA = re.compile(rf'(?:[^",\[{{]++|{_STRING}|[\[{{,]\s*,|[\[{{]|,(?!\s*[\]}}]))++|(,)')
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()

Path = tuple[str | int, ...]


class _Member(NamedTuple):
    """An entry of an object or an item of a list, with its offsets in the text."""

    key: str | int
    start: int
    value_start: int
    end: int
    comma: int | None


class _Container(NamedTuple):
    start: int
    members: list[_Member]
    closer: int


def parse(text: str) -> Any:
    """Return the value in `text`. A text with only comments is an empty object."""
    plain = to_strict_json(text)
    return json.loads(plain) if plain.strip() else {}


def to_strict_json(text: str) -> str:
    """Return the text with its comments and trailing commas replaced by spaces."""
    return _blank_out(_TRAILING_COMMA, _blank_out(_COMMENT, text))


def edit_json(text: str, wanted: Any, newline: str) -> str:
    """Return JSON `text` edited to hold `wanted`, keeping the comments and layout of the rest."""
    if not to_strict_json(text).strip():
        text += f"{newline if text and not text.endswith(newline) else ''}{{}}{newline}"
    document = _Document(text, newline)
    document.update((), parse(text), wanted)
    return document.text


def _blank_out(pattern: re.Pattern[str], text: str) -> str:
    """Replace what the pattern's group captures with spaces, so that offsets do not change."""
    return pattern.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)


def _comments(text: str) -> list[str]:
    return [comment for comment in _COMMENT.findall(text) if comment]


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _is_section(value: Any) -> bool:
    """Return whether a value is a list, or an object that holds only objects and lists."""
    if isinstance(value, dict):
        return all(isinstance(entry, dict | list) for entry in value.values())
    return isinstance(value, list)


class _Document:
    """JSON text that is edited in place, one member at a time."""

    def __init__(self, text: str, newline: str) -> None:
        self.text, self._newline = text, newline
        indent = re.search(r'\n([ \t]+)"', text)
        self._indent = indent[1] if indent else "  "
        self._escapes = text.isascii() and "\\u" in text

    def update(self, path: Path, old: Any, new: Any) -> None:
        if old == new:
            return
        if isinstance(old, dict) and isinstance(new, dict):
            self._update_object(path, old, new)
        elif isinstance(old, list) and isinstance(new, list):
            self._update_list(path, old, new)
        else:
            member = self._member(path)
            written = self._serialize(new, self._margin(member.start))
            self._splice(member.value_start, member.end, written)

    def _update_object(self, path: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
        for key, value in new.items():
            if key in old:
                self.update((*path, key), old[key], value)
            else:
                self._append(path, key, value)
        for key in [key for key in old if key not in new]:
            member = self._member((*path, key))
            if _is_section(old[key]) and _comments(self.text[member.value_start : member.end]):
                self.update((*path, key), old[key], type(old[key])())
                continue
            while any(member.key == key for member in self._container(path).members):
                self._remove((*path, key))  # Loops, since a key may be duplicated.

    def _update_list(self, path: Path, old: list[Any], new: list[Any]) -> None:
        before = [json.dumps(item, sort_keys=True) for item in old]
        after = [json.dumps(item, sort_keys=True) for item in new]
        changes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        if any(to - at > end - start and end < len(old) for _, start, end, at, to in changes):
            changes = [("replace", 0, len(old), 0, len(new))]  # Items are only added at the end.
        for _, start, end, at, to in reversed(changes):
            paired = min(end - start, to - at)
            for item in new[at + paired : to]:
                self._append(path, None, item)
            for index in reversed(range(start + paired, end)):
                self._remove((*path, index))
            for offset in range(paired):
                self.update((*path, start + offset), old[start + offset], new[at + offset])

    def _append(self, path: Path, key: str | None, value: Any) -> None:
        container = self._container(path)
        last = container.members[-1] if container.members else None
        end = len(self.text[: container.closer].rstrip())
        label = "" if key is None else f"{self._serialize(key, None)}: "
        comma = "," if last and last.comma is not None else ""
        has_own_line = "\n" in self.text[end : container.closer]
        if has_own_line or end == container.closer == container.start + 1:
            outer = self._margin(container.start)
            margin = outer + self._indent
            if last and "\n" in self.text[container.start : last.start]:
                margin = self._margin(last.start)
            closing = "" if has_own_line else self._newline + outer
            entry = f"{label}{self._serialize(value, margin)}{comma}"
            added = f"{self._newline}{margin}{entry}{closing}"
        else:
            added = f" {label}{self._serialize(value, None)}{comma}"
        self._splice(end, end, added)
        if last and last.comma is None:
            self._splice(last.end, last.end, ",")

    def _remove(self, path: Path) -> None:
        """Remove a member, with the space before it and one comma. Comments inside it stay."""
        container, member = self._container(path[:-1]), self._member(path)
        start = len(self.text[: member.start].rstrip())
        end = member.end if member.comma is None else member.comma + 1
        space, line_break = self.text[start : member.start], self._newline + self._margin(end)
        kept = line_break.join(_comments(self.text[member.start : end]))
        rest = self.text[end : container.closer]
        if start == container.start + 1 and not kept and not rest.strip():
            end = container.closer if "\n" in space else end
        elif kept or "\n" in space:
            # What follows on this line must not end up inside a comment.
            is_followed = not re.match(r"[ \t]*\r?\n", rest)
            kept = (space + kept if kept else "") + (line_break if is_followed else "")
        self._splice(start, end, kept)
        if member.comma is None and len(container.members) > 1:
            comma = container.members[-2].comma or 0
            self._splice(comma, comma + 1, "")

    def _member(self, path: Path) -> _Member:
        return {member.key: member for member in self._container(path[:-1]).members}[path[-1]]

    def _container(self, path: Path) -> _Container:
        uncommented = _blank_out(_COMMENT, self.text)
        strict = _blank_out(_TRAILING_COMMA, uncommented)
        start = _after_space(strict, 0)
        for key in path:
            start = {
                member.key: member.value_start for member in _members(uncommented, strict, start)
            }[key]
        closer = _DECODER.raw_decode(strict, start)[1] - 1
        return _Container(start, list(_members(uncommented, strict, start)), closer)

    def _margin(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _serialize(self, value: Any, margin: str | None) -> str:
        """Return a value as JSON: indented at `margin`, or on one line if that is `None`."""
        indent = None if margin is None else self._indent
        text = json.dumps(value, indent=indent, ensure_ascii=self._escapes, allow_nan=False)
        text = text.encode(errors="backslashreplace").decode()
        return text.replace("\n", f"{self._newline}{margin}")

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _members(uncommented: str, strict: str, start: int) -> Iterator[_Member]:
    """Yield the members of the object or list at `start`. Both texts have the same offsets."""
    position, index = _after_space(uncommented, start + 1), 0
    while uncommented[position] not in "]}":
        key, value_start = index, position
        if uncommented[start] == "{":
            key, after_key = _DECODER.raw_decode(strict, position)
            value_start = _after_space(uncommented, uncommented.index(":", after_key) + 1)
        end = _DECODER.raw_decode(strict, value_start)[1]
        after = _after_space(uncommented, end)
        comma = after if uncommented[after] == "," else None
        yield _Member(key, position, value_start, end, comma)
        position, index = (
            after if comma is None else _after_space(uncommented, after + 1),
            index + 1,
        )
