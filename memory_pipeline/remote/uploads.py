"""Read the files that are to be learned, for a server that cannot."""

from memory_pipeline.domain.file_versions import History, Version, file_id
from memory_pipeline.memory.operations.files import SentFile, SentPath, SentRoot, SkippedPath
from memory_pipeline.sources.documents import read_content
from memory_pipeline.sources.file_types import FileType
from memory_pipeline.sources.git_history import last_written
from memory_pipeline.sources.locations import SourceLocation
from memory_pipeline.sources.readers import UnreadableError
from memory_pipeline.sources.scan import RootScan


def sent_root(seen: RootScan) -> SentRoot:
    top, *repositories = map(SentPath.of, seen.scopes)
    return SentRoot(
        name=top,
        files=[_sent_file(place, kind) for place, kind in seen.files],
        is_folder=seen.is_folder,
        repositories=repositories,
        skipped=[SkippedPath(SentPath.of(place), reason) for place, reason in seen.skipped],
        broken_registries=list(map(SentPath.of, seen.broken_registries)),
        passed_over=seen.passed_over,
        first_commit=seen.root.first_commit,
    )


def outside_git(seen: RootScan) -> list[History]:
    """Another member may have a folder at the same path, whose files must not replace these."""
    if not seen.scopes[0].key.startswith("/"):
        return []
    files = (place for place, _ in seen.files if place.key.startswith("/"))
    versions = {file_id(file.key): Version(edited=last_written(file.path)) for file in files}
    return [History(seen.scopes[0].key, versions=versions)]


def _sent_file(place: SourceLocation, kind: FileType) -> SentFile:
    try:
        return SentFile(SentPath.of(place), kind, *read_content(place, kind))
    except UnreadableError as error:
        return SentFile(SentPath.of(place), kind, unreadable=str(error))
