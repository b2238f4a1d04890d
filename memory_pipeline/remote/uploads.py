"""A client's `learn` and `unlearn`: read the files on this machine, and send them to the server."""

from memory_pipeline.domain.file_versions import History, Version, file_id
from memory_pipeline.memory.ingest.roots import parse_places, parse_roots, with_known_keys
from memory_pipeline.memory.operations import files
from memory_pipeline.memory.operations.payloads import (
    SentFile,
    SentPath,
    SentRoot,
    SkippedPath,
    UnwantedPath,
)
from memory_pipeline.memory.results import Learned, Preview
from memory_pipeline.memory.store import Store
from memory_pipeline.remote.connection import ServerConnection
from memory_pipeline.sources.file_content import read_content
from memory_pipeline.sources.git_history import last_written
from memory_pipeline.sources.locations import SourceLocation
from memory_pipeline.sources.readers import FileType, UnreadableError
from memory_pipeline.sources.scan import RootScan, git_histories, scan_roots


def learn(request: files.LearnPaths, cache: Store, server: ServerConnection) -> Learned:
    registry = cache.registry(for_reading=request.dry_run)
    roots = parse_roots(request.paths, request.level, request.chunk_size, request.code, registry)
    known = server.send(files.ListRoots(request.project)).roots
    scans = scan_roots(with_known_keys(roots, known, registry, request.project), known, registry)
    histories = git_histories(scans, known)
    histories += [history for scan in scans for history in _histories_outside_git(scan)]
    upload = files.LearnUploads(
        request.project,
        roots=[_sent_root(scan) for scan in scans],
        level=roots[0][1].level,
        chunk_size=request.chunk_size,
        code=request.code,
        dry_run=request.dry_run,
        force=request.force,
        histories=histories,
    )
    return server.send(upload, response_type=Preview if request.dry_run else Learned)


def unlearn(request: files.UnlearnPaths, cache: Store, server: ServerConnection) -> Learned:
    places = parse_places(request.paths, cache.registry())
    unwanted = [UnwantedPath(_sent_path(place), exists) for place, exists in places.items()]
    return server.send(files.UnlearnUploads(request.project, unwanted))


def _histories_outside_git(scan: RootScan) -> list[History]:
    """Return the modification times of a folder's files, if no repository holds the folder."""
    # Another member may have a folder at the same path, whose files must not replace these.
    if not scan.scopes[0].key.startswith("/"):
        return []
    places = (place for place, _ in scan.files if place.key.startswith("/"))
    versions = {file_id(place.key): Version(edited=last_written(place.path)) for place in places}
    return [History(scan.scopes[0].key, versions=versions)]


def _sent_root(scan: RootScan) -> SentRoot:
    top, *repositories = map(_sent_path, scan.scopes)
    return SentRoot(
        name=top,
        files=[_sent_file(place, kind) for place, kind in scan.files],
        is_folder=scan.is_folder,
        repositories=repositories,
        skipped=[SkippedPath(_sent_path(place), reason) for place, reason in scan.skipped],
        broken_registries=list(map(_sent_path, scan.broken_registries)),
        passed_over=scan.passed_over,
        first_commit=scan.root.first_commit,
    )


def _sent_file(place: SourceLocation, kind: FileType) -> SentFile:
    try:
        return SentFile(_sent_path(place), kind, *read_content(place, kind))
    except UnreadableError as error:
        return SentFile(_sent_path(place), kind, unreadable=str(error))


def _sent_path(place: SourceLocation) -> SentPath:
    return SentPath(place.shown, place.key, place.source)
