"""Which repositories wrote to a project that was stored before the home knew any."""

import json
import re
from contextlib import suppress
from pathlib import Path

from memory_pipeline.config.projects.names import as_project
from memory_pipeline.system.git import Repository, enclosing_repository
from memory_pipeline.system.text import stored_path

_STRING = rb'"(?:[^"\\]|\\.)*"'
_ROOT = rb'"root":\{"key":(%b),"path":(%b)' % (_STRING, _STRING)
_PLACE = rb'"(?:checkout|repository|root":\{"key":%b,"path)":(%b)' % (_STRING, _STRING)
"""Where a command ran, where a run worked, or what was named to `learn`."""


def was_named_after(clone: Repository, project: str, logs: Path) -> bool:
    """Whether a project has a former name of a clone, from before a rename or a new remote."""
    if project == as_project(clone.main_folder().name) and clone in repositories_in(logs):
        return True
    for name, commit, path in _roots_in(logs):
        if as_project(name) != project:
            continue
        if enclosing_repository(path) == clone or (commit and commit == clone.first_commit()):
            return True
    return False


def _roots_in(logs: Path) -> set[tuple[str, str, Path]]:
    """Return the name and the first commit in each root's key, and its path."""
    roots = set()
    for segment in logs.glob("learn/*.jsonl"):
        with suppress(OSError, ValueError):
            for key, path in re.findall(_ROOT, segment.read_bytes()):
                name, _, commit = json.loads(key).partition("/")[0].partition("@")
                roots.add((name, commit, Path(stored_path(json.loads(path)))))
    return roots


def repositories_in(logs: Path) -> list[Repository]:
    """Return the repositories on this disk that a project's logs name.

    The logs are searched as text: a hook may be the first to ask, and has no time to fold them.
    """
    places: dict[bytes, None] = {}
    for segment in sorted(logs.rglob("*.jsonl"), key=lambda path: path.parent.name != "learn"):
        with suppress(OSError):
            places |= dict.fromkeys(re.findall(_PLACE, segment.read_bytes()))
    repositories = []
    for place in places:
        with suppress(ValueError):  # A damaged line is reported by whoever folds it.
            path = Path(stored_path(json.loads(place)))
            repositories += [enclosing_repository(path)] if path.is_absolute() else []
    return list(dict.fromkeys(filter(None, repositories)))
