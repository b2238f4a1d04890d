"""Parse the grants and the author's name that a token carries."""

import unicodedata
from collections.abc import Iterable

from memory_pipeline.config.locations import find_project
from memory_pipeline.domain.access import EVERY_PROJECT, SCOPES, Scope
from memory_pipeline.domain.errors import InputError, suggestion

MAX_NAME = 100

Grant = tuple[str, Scope]


def parse_grant(text: str) -> Grant:
    """Parse a grant of the form `PROJECT:SCOPE`."""
    project, _, word = text.strip().rpartition(":")
    if not project:
        raise InputError("A grant is PROJECT:SCOPE, such as global:read or '*:admin'.")
    for scope in SCOPES:
        if word == scope:
            return project if project == EVERY_PROJECT else find_project(project), scope
    raise InputError(f"{word[:20]!r} is not a scope. {suggestion(word, SCOPES)}")


def widest_scopes(grants: Iterable[Grant]) -> dict[str, Scope]:
    return dict(sorted(grants, key=lambda grant: (grant[0], SCOPES.index(grant[1]))))


def author_name(text: str) -> str:
    """Reduce a name to one short printable line, fit for the log and for prompts."""
    words = unicodedata.normalize("NFC", text).split()
    shown = ("".join(filter(str.isprintable, word)) for word in words)
    return " ".join(filter(None, shown))[:MAX_NAME].rstrip()
