"""Refuse to check a project that does not exist, since the check would pass and prove nothing."""

from contextlib import closing

from memory_pipeline.config.locations import (
    GLOBAL,
    all_projects,
    cache_folders,
    find_home,
    named_project,
    server_url,
)
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.domain.errors import (
    AccessError,
    AuthenticationError,
    InputError,
    PoimenError,
    suggestion,
)
from memory_pipeline.memory.facade import Memory, open_store
from memory_pipeline.memory.store import Store


def require_stored(given: str | None, memory: Memory) -> None:
    """A project that nobody named is the folder's own, which may be new, and is never a typo."""
    name = named_project(given)
    if name in (None, GLOBAL):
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


def require_visible(store: Store) -> None:
    """The same for a server's caller, unless a grant spells the name out: that is no typo."""
    known = {name for name in all_projects(store.home) if store.caller.may("read", name)}
    known.update(store.served_projects())
    if store.project not in (GLOBAL, *known, *store.caller.grants):
        hint = suggestion(store.project, {GLOBAL, *known})
        raise InputError(f"There is no project {store.project!r}. {hint}")


def _require_on_server(memory: Memory) -> None:
    """Any other fault of the server or the token is for the check itself to report."""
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
