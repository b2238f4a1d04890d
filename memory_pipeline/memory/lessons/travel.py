"""Which of a home's projects exchange lessons. This imports little, for the hook's sake."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from memory_pipeline.locations import settings_text


def is_private(project: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(project.lower(), pattern.lower()) for pattern in patterns)


def private_patterns(home: Path) -> Sequence[str]:
    """Return the setting `private_projects`. The settings are loaded only if they may have it."""
    is_set = any(name.startswith("POIMEN_PRIVATE") for name in os.environ)
    if not is_set and "private" not in settings_text(home).lower():
        return ()
    from memory_pipeline.settings import load_settings

    return load_settings(home).private_projects


def granted_projects(home: Path) -> set[str]:
    """Return the projects that a token of this home's server names, which are a team's."""
    granted: set[str] = set()
    for file in (home / "server" / "tokens").glob("*.json"):
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            granted.update(json.loads(file.read_bytes())["grants"])
    return granted
