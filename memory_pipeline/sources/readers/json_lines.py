"""The reader of JSON Lines: one record on each line, with the fields of an added note."""

import json
from collections.abc import Iterator
from typing import Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.sources.note_validation import Note, parse_note
from memory_pipeline.sources.readers import InvalidEntry, ParsedEntry, TextPart, UnreadableError
from memory_pipeline.system.text import normalize_key

_IDS = ("_id", "id")
_KNOWN_FIELDS = frozenset([*_IDS, *Note._fields, "metadata"])


def read_json_lines(text: str, name: str) -> Iterator[ParsedEntry | InvalidEntry]:
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        raise UnreadableError("is a JSON array, not one object a line; `jq -c '.[]'` converts it")
    lines: dict[str | None, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            entry = _entry(_object(line))
            if entry.id and entry.id in lines:
                raise InputError(f"Line {lines[entry.id]} has the same id.")
        except InputError as error:
            yield InvalidEntry(number, str(error))
        else:
            lines[entry.id] = number
            yield entry


def _object(line: str) -> dict[str, Any]:
    try:
        # Concatenated files may each start with a byte order mark.
        fields = json.loads(line.lstrip("\ufeff"), strict=False, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise InputError(f"It is not valid JSON: {cause} at column {error.colno}.") from error
    except (RecursionError, ValueError) as error:
        raise InputError("It is nested too deep, or has a number that is too long.") from error
    if not isinstance(fields, dict):
        raise InputError("It is not a JSON object.")
    missing = _KNOWN_FIELDS - fields.keys()
    return {
        normalize_key(key) if normalize_key(key) in missing else key: value
        for key, value in fields.items()
        if value is not None
    }


def _entry(fields: dict[str, Any]) -> ParsedEntry:
    if "text" not in fields:
        raise InputError("It has no field 'text'.")
    id = next((fields[name] for name in _IDS if name in fields), "")
    if not isinstance(id, str | int):
        raise InputError("Its id must be a string or a whole number.")
    note_fields = {name: fields.pop(name) for name in Note._fields if fields.get(name, "") != ""}
    note_fields.setdefault(
        "text", note_fields.get("title", "")
    )  # Some of BEIR's documents are a title alone.
    note_fields.setdefault("source", str(id))
    inner = fields.pop("metadata") if isinstance(fields.get("metadata"), dict) else {}
    others = {name: value for name, value in fields.items() if name not in Note._fields} | inner
    if isinstance(meta := note_fields.get("meta", {}), dict):
        note_fields["meta"] = others | meta
    note = parse_note(note_fields)
    identity = "" if id == "" else f"record:{id}"
    part = TextPart(note.text, note.title)
    return ParsedEntry([part], note.level, note.tags, note.meta, source=note.source, id=identity)
