"""The reader of skill registries: YAML files with a list of entries under the key `skills`."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.domain.records import REGISTRY_SCHEME
from memory_pipeline.sources.note_validation import parse_note
from memory_pipeline.sources.readers import InvalidEntry, ParsedEntry, TextPart, UnreadableError
from memory_pipeline.sources.readers.markdown import read_plain
from memory_pipeline.system.text import normalize_key
from memory_pipeline.system.yaml_files import YamlError, compose, entries, scalar

_FIELDS = ("id", "category", "level", "title", "content", "tools")
_KEY = re.compile(r"""^\{?[ \t]*["']?skills["']?[ \t]*:""", re.M | re.I)
_OUTER_KEY = re.compile(r"""^["']?skills["']?[ \t]*:""", re.M | re.I)
_NULL = "tag:yaml.org,2002:null"

_Fields = dict[str, Node]


def read_yaml(text: str, name: str) -> Iterator[ParsedEntry | InvalidEntry]:
    """Read a skill registry's entries, or any other YAML as plain text."""
    items = _items(text)
    if items is None:
        yield from read_plain(text, name)
        return
    lines: dict[str | None, int] = {}
    for item in items:
        line = item.start_mark.line + 1
        try:
            entry = _entry(item, line)
            if entry.id in lines:
                raise InputError(f"Line {lines[entry.id]} has the same id.")
        except InputError as error:
            yield InvalidEntry(line, str(error))
        else:
            lines[entry.id] = line
            yield entry


def is_registry(text: str) -> bool:
    """Return whether YAML is a skill registry. A broken one counts, to keep its records."""
    try:
        return bool(_items(text))
    except UnreadableError:
        return True


def _items(text: str) -> list[Node] | None:
    """Return a skill registry's entries as YAML nodes, or `None` if the text is not a registry."""
    if not _KEY.search(text):
        return None
    try:
        documents = compose(text)
    except YamlError as error:
        if not _OUTER_KEY.search(text):
            return None
        problem = error.problem.rstrip(".")
        raise UnreadableError(f"is not valid YAML at line {error.line}: {problem}") from error
    lists = [
        value
        for document in documents
        if isinstance(document, MappingNode)
        for key, value in document.value
        if isinstance(key, ScalarNode) and normalize_key(key.value) == "skills"
        if isinstance(value, SequenceNode)
    ]
    items = [item for listed in lists for item in listed.value]
    return items if lists and (not items or any(map(_is_entry, items))) else None


def _is_entry(item: Node) -> bool:
    """Return whether an item looks like a registry's, since other YAML has `skills` keys too."""
    with suppress(InputError):
        names = _fields(item).keys()
        return "content" in names or {"id", "title", "category"} <= names
    return False


def _entry(item: Node, line: int) -> ParsedEntry:
    fields = _fields(item)
    id, category, level, title, content = (_text(fields, name) for name in _FIELDS[:5])
    for name, value in (("id", id), ("content", content)):
        if not value:
            raise InputError(f"The entry has no {name}.")
    meta = {"type": "skill", "skill_id": id, "category": category, "tools": _tools(fields)}
    labels = {"title": title or id, "source": REGISTRY_SCHEME + id, "level": level or "L2"}
    note = parse_note({"text": content, "tags": category, "meta": meta, **labels})
    warnings = [
        f"the entry at line {line} has a field {name!r}, which was ignored. "
        + suggestion(name, _FIELDS)
        for name in fields
        if name not in _FIELDS
    ]
    parts, key = [TextPart(note.text, note.title)], f"skill:{id}"
    return ParsedEntry(parts, note.level, note.tags, note.meta, warnings, note.source, key)


def _fields(item: Node) -> _Fields:
    if not isinstance(item, MappingNode):
        raise InputError("An entry is a set of `key: value` lines.")
    try:
        return {
            normalize_key(scalar(key)): value for key, value in entries(item) if value.tag != _NULL
        }
    except YamlError as error:
        raise InputError(f"Its {error}") from error


def _text(fields: _Fields, name: str) -> str:
    node = fields.get(name)
    if node is not None and not isinstance(node, ScalarNode):
        raise InputError(f"The {name} must be text, not a list or a mapping.")
    return scalar(node).strip() if node else ""


def _tools(fields: _Fields) -> list[str]:
    node = fields.get("tools")
    listed = node.value if isinstance(node, SequenceNode) else [node] if node else []
    if not all(isinstance(tool, ScalarNode) for tool in listed):
        raise InputError("The tools must be a list of names.")
    return [name.strip() for tool in listed for name in scalar(tool).split(",") if name.strip()]
