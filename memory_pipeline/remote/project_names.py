"""Agree with a team's server on a repository's project name, which another repository may have."""

from contextlib import suppress
from pathlib import Path

from memory_pipeline.config.projects.checkouts import on_disk
from memory_pipeline.config.projects.names import default_project_name, suffix_names
from memory_pipeline.config.projects.registry import ProjectRegistry, is_ambiguous
from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AccessError, AuthenticationError, PoimenError
from memory_pipeline.memory.operations.team import ClaimProject
from memory_pipeline.remote.connection import SHORT_TIMEOUT, ServerConnection


def agree_on_names(home: Path, settings: Settings, project: str) -> None:
    """Claim a name on the server for each of a project's repositories whose name might clash."""
    registry = ProjectRegistry(home)
    for entry in registry.repositories(project):
        clone = next(filter(None, map(on_disk, entry["checkouts"])), None)
        if entry.get("is_settled") or not clone or not any(map(is_ambiguous, entry["addresses"])):
            continue
        offered = [default_project_name(clone), *suffix_names(clone.source().origin().split("/"))]
        names = offered if project in offered else [project, *offered]
        with suppress(PoimenError):  # While the server is unreachable, the local name stays in use.
            if name := _first_free(ServerConnection(home, settings), names, entry["addresses"]):
                registry.settle(clone, name)


def _first_free(server: ServerConnection, names: list[str], addresses: list[str]) -> str | None:
    """Claim and return the first permitted, free name; else a permitted, taken one; else `None`."""
    taken = []
    for name in dict.fromkeys(names):
        try:
            if server.send(ClaimProject(name, addresses), timeout=SHORT_TIMEOUT).is_ours:
                return name
            taken.append(name)
        except AuthenticationError:
            raise
        except AccessError:
            continue
    # If the token grants only a claimed name, its issuer meant the repositories to share that.
    return next(iter(taken), None)
