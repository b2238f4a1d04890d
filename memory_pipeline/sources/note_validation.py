"""Validation of a note that a caller adds: its fields, types and size limits."""

from collections.abc import Mapping
from math import isfinite
from typing import Any, NamedTuple

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.domain.records import DEFAULT_LEVEL, Level, parse_level
from memory_pipeline.system.text import clean

MAX_TEXT = 1_000_000
MAX_LABEL = 2000
MAX_TAGS = 100
MAX_META = 64_000
MAX_META_DEPTH = 16


class Note(NamedTuple):
    text: str
    title: str
    source: str
    level: Level
    tags: list[str]
    meta: dict[str, Any]


def parse_note(fields: object) -> Note:
    """Validate and clean a note's fields, or raise `InputError`."""
    if not isinstance(fields, Mapping):
        raise InputError(f"A note is a mapping with the key 'text', not {type(fields).__name__}.")
    for key in fields.keys() - Note._fields:
        raise InputError(f"A note has no field {key!r}. {suggestion(str(key), Note._fields)}")
    present = {key: value for key, value in fields.items() if value is not None}
    text = _string("text", present.get("text", ""), MAX_TEXT).strip()
    if not text:
        raise InputError("The text is empty. Give something to remember.")
    return Note(
        text=text,
        title=" ".join(_string("title", present.get("title", ""), MAX_LABEL).split()),
        source=_string("source", present.get("source", ""), MAX_LABEL),
        level=parse_level(present.get("level", DEFAULT_LEVEL)),
        tags=_tags(present.get("tags", ())),
        meta=_meta(present.get("meta", {})),
    )


def _string(name: str, value: object, limit: int) -> str:
    if not isinstance(value, str):
        raise InputError(f"The {name} must be a string, not {type(value).__name__}.")
    if len(value) > limit:
        raise InputError(f"The {name} has {len(value):,} characters; the limit is {limit:,}.")
    return clean(value)


def _tags(value: object) -> list[str]:
    tags = [value] if isinstance(value, str) else value
    if not isinstance(tags, list | tuple | set | frozenset) or len(tags) > MAX_TAGS:
        raise InputError(f"The tags must be a list of at most {MAX_TAGS} strings.")
    names = [_string("tag", tag, MAX_LABEL) for tag in tags]
    return names if isinstance(tags, list | tuple) else sorted(names)


def _meta(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"The metadata must be a mapping, not {type(value).__name__}.")
    meta: dict[str, Any] = _json(value, MAX_META_DEPTH)
    if len(str(meta)) > MAX_META:
        raise InputError(f"The metadata is over the limit of {MAX_META:,} characters.")
    return meta


def _json(value: object, depth: int) -> Any:
    if depth < 0:
        raise InputError(f"The metadata is nested more than {MAX_META_DEPTH} deep.")
    match value:
        case str():
            return clean(value)
        case Mapping():
            return {clean(str(key)): _json(item, depth - 1) for key, item in value.items()}
        case list() | tuple():
            return [_json(item, depth - 1) for item in value]
        case None | int():
            return value
        case float() if isfinite(value):
            return float(value)
    raise InputError(
        f"The metadata must be JSON data, which a {type(value).__name__} like this is not."
    )
