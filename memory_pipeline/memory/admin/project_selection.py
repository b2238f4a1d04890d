"""Which project a command acts on: routing the paths of `learn`, and catching mistyped names."""

from collections.abc import Sequence
from contextlib import closing
from functools import cache

from memory_pipeline.config.locations import (
    all_projects,
    cache_folders,
    find_home,
    find_project,
    named_project,
    server_url,
)
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.domain.errors import (
    AccessError,
    AuthenticationError,
    InputError,
    PoimenError,
    suggestion,
)
from memory_pipeline.domain.records import Root
from memory_pipeline.memory.facade import Memory, learned_roots
from memory_pipeline.memory.store_factory import open_store
from memory_pipeline.sources.locations import SourceLocation, is_within, locate_all


def group_by_project(
    paths: Sequence[str], project: str | None, *, dry_run: bool = False, only_held: bool = False
) -> dict[str, list[str]]:
    """Return the paths to learn by project, with the working directory's project first.

    Unless a project is named, a path goes to each of these that already holds it: the working
    directory's project, the path's own, and `global` (outside any repository, every project). A new
    path goes to the working directory's project or, outside any repository, to the path's own.
    """
    if name := named_project(project):
        return {name: list(paths)}
    registry = ProjectRegistry(find_home(), for_reading=dry_run)
    with Memory(project=find_project(for_reading=True) if dry_run else None) as memory:
        here, roots_of = memory.project, cache(_roots_of)
        others = memory.projects() if here == GLOBAL else [GLOBAL]
    groups: dict[str, list[str]] = {here: []}
    for path, place in zip(paths, locate_all(paths, registry), strict=True):
        own = registry.project_of(place.path) if place.is_on_disk else GLOBAL
        candidates = dict.fromkeys([here, own, *others]) if not place.is_stdin else ()
        chosen = [name for name in candidates if _holds(roots_of(name), place)]
        if not chosen or (own == here != GLOBAL and not only_held):
            chosen.append(own if here == GLOBAL else here)
        for name in dict.fromkeys(chosen):
            groups.setdefault(name, []).append(path)
    return {name: group for name, group in groups.items() if group}


def _roots_of(project: str) -> list[Root]:
    try:
        with Memory(project=project) as memory:
            return learned_roots(memory)
    except AccessError:  # A client's token may not grant access to this project.
        return []


def _holds(roots: Sequence[Root], place: SourceLocation) -> bool:
    return any(is_within(place.key, top.key) or is_within(place.shown, top.path) for top in roots)


def require_stored(project: str | None, memory: Memory) -> None:
    """Raise `InputError` if a named project does not exist, since checking it proves nothing."""
    name = named_project(project)
    if name in (None, GLOBAL):  # The working directory's project may be new, but is not a typo.
        return
    if server_url(find_home()):
        _require_on_server(memory)
        return
    known = {GLOBAL, *memory.projects(), *all_projects(find_home())}
    if name in known or ProjectRegistry(find_home()).repositories(memory.project):
        return
    with closing(open_store(project=GLOBAL)) as store:
        known.update(store.served_projects())
    if name not in known:
        raise InputError(f"There is no project {name!r}. {suggestion(memory.project, known)}")


def _require_on_server(memory: Memory) -> None:
    """Raise if the server lacks or denies the project. Other failures are left to the caller."""
    try:
        known = {GLOBAL, *memory.status().projects}
    except AuthenticationError:
        return
    except AccessError as error:
        cached = (name for folder in cache_folders(find_home()) for name in all_projects(folder))
        hint = suggestion(memory.project, {GLOBAL, *cached} - {memory.project})
        raise AccessError(f"{error} {hint}") from error
    except PoimenError:
        return
    if memory.project not in known:
        hint = suggestion(memory.project, known)
        raise InputError(f"There is no project {memory.project!r}. {hint}")
