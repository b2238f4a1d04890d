"""What is at the places that were named to `learn`. All that discovery asks of the disk is here."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.domain.knowledge import Root
from memory_pipeline.domain.versions import History
from memory_pipeline.sources.content import MAX_FILE_BYTES, unreachable
from memory_pipeline.sources.history import read_histories
from memory_pipeline.sources.kinds import Kind, kinds_of
from memory_pipeline.sources.places import Place, is_within, upwards
from memory_pipeline.sources.walk import Walk, walk
from memory_pipeline.system.text import stored_path


class Sighting(NamedTuple):
    root: Root
    scopes: list[Place]
    """The root's place and the repositories below it."""
    files: list[tuple[Place, Kind]]
    is_folder: bool
    skipped: list[tuple[Place, str]]
    broken_registries: list[Place]
    """YAML files that have the key of a skills registry, and do not read as one."""
    passed_over: list[str]
    """The keys of known roots below this one that exist, but are hidden or ignored."""


class Roots:
    """The known roots, with those that are named now in place of their earlier selves."""

    def __init__(self, known: Iterable[Root], named: Sequence[Root]) -> None:
        latest = {root.path: root for root in (*known, *named)}
        self._by_key = {root.key: root for root in (*latest.values(), *named)}
        self._by_path = {root.path: root for root in self._by_key.values()}

    def above(self, place: Place) -> list[Root]:
        """The nearest first."""
        above = [self._by_key.get(key) for key in upwards(place.key)]
        above += [self._by_path.get(path) for path in upwards(place.shown)]
        return [root for root in above if root]

    def within(self, place: Place) -> list[Root]:
        return [root for root in self._by_key.values() if is_within(root.path, place.shown)]


def sight(
    named: Sequence[tuple[Place, Root]],
    known: Iterable[Root],
    registry: ProjectRegistry,
    *,
    strict: bool = True,
) -> list[Sighting]:
    """Unless `strict`, a server that cannot be read is only reported."""
    roots = Roots(known, [root for _, root in named])
    return [_sighting(root, _walk(place, roots, registry, strict), roots) for place, root in named]


def histories_of(sightings: Sequence[Sighting], known: Iterable[Root]) -> list[History]:
    """Return what git says of the files that were found, and of those that were named before."""
    files = [place for seen in sightings for place, _ in seen.files]
    named = [Place(os.fsencode(stored_path(root.path)), root.key, root.key) for root in known]
    return read_histories((scope for seen in sightings for scope in seen.scopes), [*files, *named])


def _walk(place: Place, roots: Roots, registry: ProjectRegistry, strict: bool) -> Walk:
    if not place.is_remote:
        return walk(place, registry, lambda at: any(root.code for root in roots.above(at)))
    from memory_pipeline.sources.remote_walk import walk_remote

    try:
        return walk_remote(place)
    except PoimenError as error:
        if strict:
            raise
        return Walk(scopes=[place], skipped=[(place, unreachable(error))])


def _sighting(root: Root, found: Walk, roots: Roots) -> Sighting:
    reached = found.folders | {file.shown for file in found.files}
    unreached = (one for one in roots.within(found.scopes[0]) if one.path not in reached)
    return Sighting(
        root=root,
        scopes=found.scopes,
        files=list(zip(found.files, kinds_of(found.files), strict=True)),
        is_folder=bool(found.folders),
        skipped=found.skipped,
        broken_registries=list(filter(_names_skills, found.other_yaml)),
        passed_over=[one.key for one in unreached if os.path.exists(stored_path(one.path))],
    )


def _names_skills(place: Place) -> bool:
    with suppress(OSError):
        if place.path.is_file():
            with open(place.path, "rb") as file:
                return bool(re.search(rb"(?m)^skills:\s*\n", file.read(MAX_FILE_BYTES)))
    return False
