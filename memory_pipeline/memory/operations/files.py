"""Requests that learn files. The client reads them: to the server, a path is only a name."""

from typing import Annotated

from msgspec import Meta, Struct

from memory_pipeline.config.settings import MIN_CHUNK_SIZE
from memory_pipeline.domain.file_versions import History
from memory_pipeline.domain.records import Level, Root
from memory_pipeline.memory.operations import Request, Strict
from memory_pipeline.sources.file_types import FileType
from memory_pipeline.sources.locations import SourceLocation

_Name = Annotated[str, Meta(min_length=1, max_length=4096)]


class SentPath(Strict, frozen=True):
    path: _Name
    key: _Name
    source: _Name

    @classmethod
    def of(cls, place: SourceLocation) -> "SentPath":
        return cls(place.shown, place.key, place.source)


class SentFile(Strict, frozen=True):
    name: SentPath
    kind: FileType
    text: str = ""
    doubts: list[str] = []
    unreadable: str | None = None


class SkippedPath(Strict, frozen=True):
    name: SentPath
    reason: str


class SentRoot(Strict, frozen=True):
    """A `Sighting`, with the texts of its files."""

    name: SentPath
    files: list[SentFile]
    is_folder: bool = False
    repositories: list[SentPath] = []
    skipped: list[SkippedPath] = []
    broken_registries: list[SentPath] = []
    passed_over: list[str] = []
    first_commit: Annotated[str, Meta(pattern="^[0-9a-f]{0,64}$")] = ""


class Learn(Request, frozen=True):
    route = "/memory/learn"

    roots: list[SentRoot]
    level: Level | None = None
    chunk_size: Annotated[int, Meta(ge=MIN_CHUNK_SIZE)] | None = None
    code: bool = False
    dry_run: bool = False
    force: bool = False
    histories: list[History] = []


class UnwantedPath(Strict, frozen=True):
    name: SentPath
    exists: bool = False


class Unlearn(Request, frozen=True):
    route = "/memory/unlearn"

    places: list[UnwantedPath]


class GetRoots(Request, frozen=True):
    method, route = "GET", "/memory/roots"


class KnownRoots(Struct, frozen=True):
    roots: list[Root]
