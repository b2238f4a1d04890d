"""The discover stage: which files to read, with which options, and which known ones are gone."""

import os
from collections.abc import Sequence

from msgspec import Struct

from memory_pipeline.index import Catalog
from memory_pipeline.memory.results import FileProblem
from memory_pipeline.memory.roots import present_roots
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.vectors import require_same_model
from memory_pipeline.records.knowledge import Level, Root
from memory_pipeline.records.text import stored_path
from memory_pipeline.redaction import redact
from memory_pipeline.sources.places import Place, is_within
from memory_pipeline.sources.walk import NOTE_SUFFIXES, Walk, walk


class NoteFile(Struct, frozen=True):
    place: Place
    level: Level | None
    chunk_size: int


class Survey(Struct, frozen=True):
    roots: list[Root]
    files: list[NoteFile]
    gone: list[str]
    skipped: list[FileProblem]
    warnings: list[FileProblem]
    has_folder: bool


def discover(store: Store, named: Sequence[tuple[Place, Root]], *, touch: bool = True) -> Survey:
    walks = [walk(place, home=store.home) for place, _ in named]
    skipped = [problem(place, reason) for found in walks for place, reason in found.skipped]
    places: dict[str, Place] = {}
    for place in (place for found in walks for place in found.files):
        if places.setdefault(place.key, place) != place:
            skipped.append(problem(place, f"is a second checkout of {places[place.key].shown}"))
    with store.reading(touch=touch) as index:
        require_same_model(store, index)
        known = {root.path: root for root in index.catalog.roots()}
        roots = {root.key: root for root in (known | {r.path: r for _, r in named}).values()}
        roots |= {root.key: root for _, root in named}
        gone = {key for found in walks for key in _unseen(found, index.catalog, roots)}
    by_path = {root.path: root for root in roots.values()}
    empty = f"has no files ending in {', '.join(NOTE_SUFFIXES)} that are not hidden or ignored"
    return Survey(
        roots=[root for _, root in named],
        files=[_with_options(place, roots, by_path, store) for place in places.values()],
        gone=sorted(gone - places.keys()),
        skipped=list(dict.fromkeys(skipped)),
        warnings=[problem(found.scopes[0], empty) for found in walks if not found.files],
        has_folder=any(os.path.isdir(place.location) for place, _ in named),
    )


def discover_known(store: Store) -> Survey:
    """Survey every root that was ever learned. One that is missing supersedes nothing."""
    with store.reading() as index:
        roots = index.catalog.roots()
    return discover(store, present_roots(roots))


def problem(place: Place, reason: str) -> FileProblem:
    return FileProblem(redact(place.shown).text, reason)


def _unseen(found: Walk, catalog: Catalog, roots: dict[str, Root]) -> set[str]:
    """The known files that a walk covered and did not find."""
    known = {key for scope in found.scopes for key in catalog.files_within(scope.key, scope.shown)}
    unseen = known - {file.key for file in found.files}
    if not unseen:
        return unseen
    # What could not be looked at is not gone, nor is a hidden or ignored path that was named.
    top, reached = found.scopes[0].shown, found.folders | {file.shown for file in found.files}
    passed_over = [r for r in roots.values() if is_within(r.path, top) and r.path not in reached]
    spared = {place.key for place, _ in found.skipped}
    spared |= {root.key for root in passed_over if os.path.exists(stored_path(root.path))}
    return {key for key in unseen if spared.isdisjoint(_upwards(key))}


def _with_options(
    place: Place, by_key: dict[str, Root], by_path: dict[str, Root], store: Store
) -> NoteFile:
    """Each option comes from the nearest root that was given it, so that nested roots agree."""
    above = [by_key.get(key) for key in _upwards(place.key)]
    above += [by_path.get(path) for path in _upwards(place.shown)]
    level = next((root.level for root in above if root and root.level), None)
    size = next((root.chunk_size for root in above if root and root.chunk_size), None)
    return NoteFile(place, level, size or store.settings.chunk_size)


def _upwards(name: str) -> list[str]:
    """A key or a path, and each folder above it."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]
