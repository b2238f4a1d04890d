"""Change the texts within an event of any type, and leave its shape alone."""

from collections.abc import Callable
from typing import Any

import msgspec

Change = Callable[[str, str], str]
"""From a field's name and a text in it, to the new text. What users have named has no field."""

_USERS_OWN = frozenset(["meta", "parameters", "variables", "rules"])


def rewritten(data: bytes, change: Change) -> bytes:
    """The very same bytes, if no text changes."""
    old = msgspec.json.decode(data)
    new = _rewritten("event", old, change)
    return data if new == old else msgspec.json.encode(new)


def _rewritten(field: str, value: Any, change: Change) -> Any:
    if isinstance(value, dict) and (not field or field in _USERS_OWN):
        return {change("", key): _rewritten("", item, change) for key, item in value.items()}
    if isinstance(value, dict):
        return {key: _rewritten(key, item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_rewritten(field, item, change) for item in value]
    return change(field, value) if isinstance(value, str) else value
