"""Registration of a clone in the project registry, under a known repository or a new project."""

import json
import os
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path

from memory_pipeline.config.projects import checkouts, clone_identity
from memory_pipeline.config.projects.checkouts import KnownRepository, RegistryState, Split
from memory_pipeline.config.projects.names import (
    GLOBAL,
    alternative_names,
    default_project_name,
    to_project_name,
)
from memory_pipeline.system.git import Repository, enclosing_repository
from memory_pipeline.system.text import clean, stored_path

_MAX_CHECKOUTS = 32

_STRING = rb'"(?:[^"\\]|\\.)*"'
_ROOT = rb'"root":\{"key":(%b),"path":(%b)' % (_STRING, _STRING)
_LOGGED_PATH = rb'"(?:checkout|repository|root":\{"key":%b,"path)":(%b)' % (_STRING, _STRING)
"""Matches a logged path: of a captured command, a workflow run, or a learned root."""


def entry_of(clone: Repository, state: RegistryState) -> KnownRepository | None:
    """Return the known repository that lists this clone, even if the clone has moved."""
    birth = checkouts.birth_of(clone)
    for entry in state["known"]:
        if any(checkout["birth"] == birth for checkout in entry["checkouts"]):
            return entry
    return None


def admit(clone: Repository, state: RegistryState, logs: Path) -> KnownRepository:
    """Add or update a clone in `state`, and return its repository's entry. Nothing is saved."""
    if not entry_of(clone, state):
        _admit_earlier_users(default_project_name(clone), state, logs)
    return _admit(clone, state, logs)


def move(entry: KnownRepository, clone: Repository, project: str, state: RegistryState) -> None:
    """Move clones with this one's origin to a project, merging with a related entry there."""
    address = checkouts.address_of(clone)
    moving = [seen for seen in entry["checkouts"] if seen["address"] == address]
    if staying := [seen for seen in entry["checkouts"] if seen not in moving]:
        entry["checkouts"] = staying
        entry["addresses"] = [other for other in entry["addresses"] if other != address]
        entry = _add(clone, state, project)
        entry["checkouts"] = moving
        _refresh(entry, clone, state)
    entry["project"], entry["is_settled"] = project, True
    others = [other for other in state["known"] if other["project"] == project and other != entry]
    for other in clone_identity.with_commits_in(clone, others)[:1]:
        other["addresses"] += entry["addresses"]
        other["short_names"] += entry["short_names"]
        other["checkouts"] += entry["checkouts"]
        state["known"].remove(entry)


def _admit_earlier_users(name: str, state: RegistryState, logs: Path) -> None:
    """Register first the repositories that wrote to a project before the registry existed."""
    # The earliest of them then keeps the project's name.
    if name in state["earlier_projects"] and not _is_taken(name, state):
        for user in repositories_in(logs / stored_path(name)):
            if default_project_name(user) == name:
                _admit(user, state, logs)


def _admit(clone: Repository, state: RegistryState, logs: Path) -> KnownRepository:
    entry = entry_of(clone, state)
    if entry and not clone_identity.has_left(clone, entry):
        _refresh(entry, clone, state)
        return entry
    if entry:
        birth = checkouts.birth_of(clone)
        entry["checkouts"] = [seen for seen in entry["checkouts"] if seen["birth"] != birth]
    stored_in = _earlier_projects_of(clone, state, logs)
    entry = _match(clone, state, logs) or _add(
        clone, state, _choose_name(clone, stored_in, state, logs)
    )
    _refresh(entry, clone, state)
    outer = clone.outermost()
    project = (entry if outer == clone else admit(outer, state, logs))["project"]
    noted = {split["source"] for split in state["splits"] if split["project"] == project}
    state["splits"] += [
        Split(source=source, project=project, top=str(clone.main_folder()), is_copied=False)
        for source in stored_in
        if source not in (project, *noted)
    ]
    return entry


def _match(clone: Repository, state: RegistryState, logs: Path) -> KnownRepository | None:
    source = clone.source()
    if source != clone and source.source() == source and source.git_dir.is_dir():
        return _admit(source, state, logs)
    return clone_identity.find_match(clone, state["known"])


def _earlier_projects_of(clone: Repository, state: RegistryState, logs: Path) -> list[str]:
    """Return the projects from before the registry in which a clone may have stored data."""
    if checkouts.created_at(clone) >= state["since"]:
        return []
    earlier = [name for name in state["earlier_projects"] if name != GLOBAL]
    present = [name for name in earlier if name == default_project_name(clone)]
    former = (name for name in earlier if was_named_after(clone, name, logs / stored_path(name)))
    return list(dict.fromkeys([*present, *former]))


def _choose_name(clone: Repository, stored_in: list[str], state: RegistryState, logs: Path) -> str:
    others = alternative_names(clone)
    unused = (name for name in others if not os.path.exists(logs / stored_path(name)))
    names = chain(stored_in, [default_project_name(clone)], unused)
    return next(name for name in names if not _is_taken(name, state))


def _add(clone: Repository, state: RegistryState, project: str) -> KnownRepository:
    key = name = clean(clone.name())
    if not clone.source().origin():
        key += f"@{clone.first_commit() or clean(str(clone.git_dir))}"
    if any(entry["key"] == key for entry in state["known"]):
        key, name = f"{key}@{project}", project
    return add_entry(state, project, name=name, key=key)


def add_entry(state: RegistryState, project: str, *, name: str, key: str) -> KnownRepository:
    entry = KnownRepository(
        project=project, name=name, key=key, addresses=[], short_names=[], checkouts=[]
    )
    state["known"].append(entry)
    return entry


def _is_taken(name: str, state: RegistryState) -> bool:
    """Return whether a project name is in use, ignoring case as some file systems do."""
    return name.lower() in (GLOBAL, *(entry["project"].lower() for entry in state["known"]))


def _refresh(entry: KnownRepository, clone: Repository, state: RegistryState) -> None:
    now, address = checkouts.describe(clone), checkouts.address_of(clone)
    others = [checkout for checkout in entry["checkouts"] if checkout["birth"] != now["birth"]]
    if len(others) >= _MAX_CHECKOUTS:
        others = [*filter(checkouts.on_disk, others)]
    entry["checkouts"] = [now, *others]
    if address and not any(address in other["addresses"] for other in state["known"]):
        entry["addresses"].append(address)
    entry["short_names"] = sorted({*entry["short_names"], clone_identity.short_name(clone)})


def was_named_after(clone: Repository, project: str, logs: Path) -> bool:
    """Return whether a project bears a name that a clone had before a rename or a new remote."""
    if project == to_project_name(clone.main_folder().name) and clone in repositories_in(logs):
        return True
    for name, commit, path in _roots_in(logs):
        if to_project_name(name) != project:
            continue
        if enclosing_repository(path) == clone or (commit and commit == clone.first_commit()):
            return True
    return False


def _roots_in(logs: Path) -> set[tuple[str, str, Path]]:
    """Return the repository name, first commit and path of each learned root in a log."""
    roots = set()
    for segment in logs.glob("learn/*.jsonl"):
        with suppress(OSError, ValueError):
            for key, path in re.findall(_ROOT, segment.read_bytes()):
                name, _, commit = json.loads(key).partition("/")[0].partition("@")
                roots.add((name, commit, Path(stored_path(json.loads(path)))))
    return roots


def repositories_in(logs: Path) -> list[Repository]:
    """Return the repositories on this disk that a project's logs mention."""
    # The logs are searched as text, because a hook has no time to decode them.
    places: dict[bytes, None] = {}
    for segment in sorted(logs.rglob("*.jsonl"), key=lambda path: path.parent.name != "learn"):
        with suppress(OSError):
            places |= dict.fromkeys(re.findall(_LOGGED_PATH, segment.read_bytes()))
    repositories = []
    for place in places:
        with suppress(ValueError):  # The log's readers report a corrupt line.
            path = Path(stored_path(json.loads(place)))
            repositories += [enclosing_repository(path)] if path.is_absolute() else []
    return list(dict.fromkeys(filter(None, repositories)))
