"""The discover stage: which files to read, with which options, and which known ones are gone."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from memory_pipeline.errors import PoimenError
from memory_pipeline.index import Catalog
from memory_pipeline.memory.results import FileProblem
from memory_pipeline.memory.roots import present_roots
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.vectors import require_same_model
from memory_pipeline.records.knowledge import Root, file_key
from memory_pipeline.records.text import stored_path
from memory_pipeline.redaction import redact
from memory_pipeline.sources.content import unreachable
from memory_pipeline.sources.documents import File
from memory_pipeline.sources.kinds import NOTE_SUFFIXES, Kind, kinds_of
from memory_pipeline.sources.places import Place, is_within
from memory_pipeline.sources.walk import Walk, walk

_NO_NOTES = (
    f"has no files ending in {', '.join(NOTE_SUFFIXES)} that are not hidden or ignored. "
    "Name JSON Lines files one by one; --code takes the doc comments of Rust, Python and Go"
)


class Survey(Struct, frozen=True):
    roots: list[Root]
    files: list[File]
    gone: list[str]
    skipped: list[FileProblem]
    warnings: list[FileProblem]
    has_folder: bool


def discover(
    store: Store, named: Sequence[tuple[Place, Root]], *, touch: bool = True, strict: bool = True
) -> Survey:
    """Unless `strict`, a server that cannot be read is only reported."""
    with store.reading(touch=touch) as index:
        require_same_model(store, index)
        known = {root.path: root for root in index.catalog.roots()}
    roots = {root.key: root for root in (known | {r.path: r for _, r in named}).values()}
    roots |= {root.key: root for _, root in named}
    above = partial(_roots_above, roots, {root.path: root for root in roots.values()})
    walks = [_walk(place, store, above, strict) for place, _ in named]
    with store.reading(touch=touch) as index:
        for found in walks:
            found.skipped += _damaged_registries(found, index.catalog)
        gone = {key for found in walks for key in _unseen(found, index.catalog, roots)}
    skipped = [problem(place, reason) for found in walks for place, reason in found.skipped]
    places: dict[str, Place] = {}
    for place in (place for found in walks for place in found.files):
        if places.setdefault(place.key, place) != place:
            skipped.append(problem(place, f"is a second checkout of {places[place.key].shown}"))
    kinds = zip(places.values(), kinds_of([*places.values()]), strict=True)
    return Survey(
        roots=[root for place, root in named if not place.is_stdin],
        files=[_with_options(place, kind, above(place), store) for place, kind in kinds],
        gone=sorted(key for key in gone if file_key(key) not in places),
        skipped=list(dict.fromkeys(skipped)),
        warnings=[problem(w.scopes[0], _NO_NOTES) for w in walks if w.folders and not w.files],
        has_folder=any(found.folders for found in walks),
    )


def discover_known(store: Store) -> Survey:
    """Survey every root that was ever learned. One that is missing supersedes nothing."""
    with store.reading() as index:
        roots = index.catalog.roots()
    return discover(store, present_roots(roots), strict=False)


def problem(place: Place, reason: str) -> FileProblem:
    return FileProblem(redact(place.shown).text, reason)


def _walk(root: Place, store: Store, above: Callable[[Place], list[Root]], strict: bool) -> Walk:
    if not root.is_remote:
        return walk(root, home=store.home, takes_code=lambda at: any(r.code for r in above(at)))
    from memory_pipeline.sources.remote_walk import walk_remote

    try:
        return walk_remote(root)
    except PoimenError as error:
        if strict:
            raise
        return Walk(scopes=[root], skipped=[(root, unreachable(error))])


def _damaged_registries(found: Walk, catalog: Catalog) -> list[tuple[Place, str]]:
    """A known registry that no longer reads as one, though it still has its key, is not gone."""
    known = (one for one in found.other_yaml if catalog.files_within(one.key, one.shown))
    reason = "was a skills registry, and cannot be read as one; its entries stay"
    return [
        (one, reason) for one in known if re.search(rb"(?m)^skills:\s*\n", one.path.read_bytes())
    ]


def _unseen(found: Walk, catalog: Catalog, roots: dict[str, Root]) -> set[str]:
    """The known files that a walk covered and did not find."""
    if found.scopes[0].is_stdin:
        return set()
    known = {key for scope in found.scopes for key in catalog.files_within(scope.key, scope.shown)}
    seen = {file.key for file in found.files}
    unseen = {key for key in known if file_key(key) not in seen}
    if not unseen:
        return unseen
    # What could not be looked at is not gone, nor is a hidden or ignored path that was named.
    top, reached = found.scopes[0].shown, found.folders | {file.shown for file in found.files}
    passed_over = [r for r in roots.values() if is_within(r.path, top) and r.path not in reached]
    spared = {place.key for place, _ in found.skipped}
    spared |= {root.key for root in passed_over if os.path.exists(stored_path(root.path))}
    return {key for key in unseen if spared.isdisjoint(_upwards(key))}


def _roots_above(by_key: dict[str, Root], by_path: dict[str, Root], place: Place) -> list[Root]:
    """The nearest first."""
    above = [by_key.get(key) for key in _upwards(place.key)]
    above += [by_path.get(path) for path in _upwards(place.shown)]
    return [root for root in above if root]


def _with_options(place: Place, kind: Kind, above: list[Root], store: Store) -> File:
    """Each option comes from the nearest root that was given it, so that nested roots agree."""
    level = next((root.level for root in above if root.level), None)
    size = next((root.chunk_size for root in above if root.chunk_size), None)
    return File(place, kind, level, size or store.settings.chunk_size)


def _upwards(name: str) -> list[str]:
    """A key or a path, and each folder above it."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]
