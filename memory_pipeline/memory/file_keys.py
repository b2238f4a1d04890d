"""Give a repository's files the keys that its project knows them by.

A key starts with the name under which a home first met the repository. A team's other members, or
the home that an archive came from, may have met it under another.
"""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.domain.records import Root
from memory_pipeline.sources.locations import SourceLocation, locate
from memory_pipeline.system.git import Repository, enclosing_repository


def with_known_keys(
    named: Sequence[tuple[SourceLocation, Root]],
    known: Sequence[Root],
    registry: ProjectRegistry,
    project: str,
) -> list[tuple[SourceLocation, Root]]:
    """Return the roots with their keys as the project has them, and their first commits."""

    @cache
    def adopt_key(repository: Repository) -> str:
        entry = registry.identify(repository)
        if entry["project"] != project or not (first := repository.first_commit()):
            return ""
        keys = {root.key.partition("/")[0]: root for root in known}
        same = [key for key, root in keys.items() if first in (root.first_commit, _commit_in(key))]
        if same and entry["key"] not in keys:
            registry.adopt_key(repository, same[0])
        return first

    aligned = []
    for place, root in named:
        if place.is_on_disk and (repository := enclosing_repository(place.path)):
            first_commit = adopt_key(repository)
            place = locate(place.path, registry)
            root = replace(root, key=place.key, first_commit=first_commit)
        aligned.append((place, root))
    return aligned


def _commit_in(key: str) -> str:
    """The key of a repository without a remote ends in its first commit."""
    return key.rpartition("@")[2]
