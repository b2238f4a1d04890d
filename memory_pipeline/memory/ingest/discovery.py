"""The discover stage: which files to read, with which options, and which known ones are gone."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain.file_versions import History
from memory_pipeline.domain.records import Root, file_key
from memory_pipeline.index import Catalog
from memory_pipeline.memory.ingest.roots import present_roots, with_known_keys
from memory_pipeline.memory.ingest.vectors import require_same_model
from memory_pipeline.memory.results import FileProblem
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import redact
from memory_pipeline.sources.documents import Draft, SourceFile
from memory_pipeline.sources.file_types import NOTE_SUFFIXES, FileType
from memory_pipeline.sources.locations import SourceLocation, path_and_parents
from memory_pipeline.sources.scan import RootLookup, RootScan, git_histories, scan_roots

_BROKEN_REGISTRY = "was a skills registry, and cannot be read as one; its entries stay"
_NO_NOTES = (
    f"has no files ending in {', '.join(NOTE_SUFFIXES)} that are not hidden or ignored. "
    "Name JSON Lines files one by one; --code takes the doc comments of Rust, Python and Go"
)


class Survey(Struct, frozen=True):
    roots: list[Root]
    files: list[SourceFile]
    gone: list[str]
    skipped: list[FileProblem]
    warnings: list[FileProblem]
    has_folder: bool
    histories: list[History] = []
    force: bool = False
    """Whether an older copy of a file supersedes a newer one."""


def discover(
    store: Store,
    named: Sequence[tuple[SourceLocation, Root]],
    *,
    touch: bool = True,
    strict: bool = True,
    force: bool = False,
) -> Survey:
    with store.reading(touch=touch) as index:
        roots = index.catalog.roots()
    # What a client says of its own paths must not steer a walk of this machine's.
    known = [root for root in roots if not root.uploaded]
    registry = store.registry(for_reading=not touch)
    named = with_known_keys(named, roots, registry, store.project)
    sightings = scan_roots(named, known, registry, strict=strict)
    survey = build_survey(store, sightings, touch=touch)
    return replace(survey, histories=git_histories(sightings, known), force=force)


def build_survey(store: Store, sightings: Sequence[RootScan], *, touch: bool = True) -> Survey:
    """Hold what was seen, on this machine or a client's, against what is known."""
    with store.reading(touch=touch) as index:
        require_same_model(store, index)
        roots = RootLookup(index.catalog.roots(), [seen.root for seen in sightings])
        sightings = [_with_broken_registries(seen, index.catalog) for seen in sightings]
        gone = {key for seen in sightings for key in _unseen(seen, index.catalog)}
    skipped = [file_problem(place, reason) for seen in sightings for place, reason in seen.skipped]
    files: dict[str, SourceFile] = {}
    for place, kind in (file for seen in sightings for file in seen.files):
        first = files.setdefault(place.key, _with_options(place, kind, roots.above(place), store))
        if first.place != place:
            skipped.append(file_problem(place, f"is a second checkout of {first.place.shown}"))
    return Survey(
        roots=[seen.root for seen in sightings if not seen.scopes[0].is_stdin],
        files=list(files.values()),
        gone=sorted(key for key in gone if file_key(key) not in files),
        skipped=list(dict.fromkeys(skipped)),
        warnings=[
            file_problem(s.scopes[0], _NO_NOTES) for s in sightings if s.is_folder and not s.files
        ],
        has_folder=any(seen.is_folder for seen in sightings),
    )


def discover_known(store: Store) -> Survey:
    """Survey every root that was ever learned. One that is missing supersedes nothing."""
    with store.reading() as index:
        roots = index.catalog.roots()
    return discover(store, present_roots(roots, store.registry()), strict=False)


def file_problem(place: SourceLocation, reason: str) -> FileProblem:
    return FileProblem(redact(place.shown).text, reason)


def _with_broken_registries(seen: RootScan, catalog: Catalog) -> RootScan:
    known = (one for one in seen.broken_registries if catalog.files_within(one.key, one.shown))
    return seen._replace(skipped=[*seen.skipped, *((one, _BROKEN_REGISTRY) for one in known)])


def _unseen(seen: RootScan, catalog: Catalog) -> set[str]:
    """The known files that a walk covered and did not find."""
    if seen.scopes[0].is_stdin:
        return set()
    known = {key for scope in seen.scopes for key in catalog.files_within(scope.key, scope.shown)}
    found = {place.key for place, _ in seen.files}
    # What could not be looked at is not gone, nor is a hidden or ignored path that was named.
    spared = {*(place.key for place, _ in seen.skipped), *seen.passed_over}
    return {
        key
        for key in known
        if file_key(key) not in found and spared.isdisjoint(path_and_parents(key))
    }


def _with_options(
    place: SourceLocation, kind: FileType, above: list[Root], store: Store
) -> SourceFile:
    """Each option comes from the nearest root that was given it, so that nested roots agree."""
    level = next((root.level for root in above if root.level), None)
    size = next((root.chunk_size for root in above if root.chunk_size), None)
    return SourceFile(place, kind, level, size or store.settings.chunk_size)


class FileEnd(Struct, frozen=True):
    """A file was read to its end."""

    place: SourceLocation
    is_sound: bool
    """Whether every entry could be read. If not, a missing one may be among those that failed."""
    has_text: bool


class ReadResult(Struct, frozen=True):
    """One document of a file, or its end. Without a draft, the problems are what was skipped."""

    draft: Draft | None
    problems: list[FileProblem]
    end: FileEnd | None = None
