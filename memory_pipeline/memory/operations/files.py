"""Operations that learn and unlearn files, from this machine's disk or from a client's upload."""

import os
from typing import Annotated

from msgspec import Meta, Struct

from memory_pipeline.config.settings import MIN_CHUNK_SIZE
from memory_pipeline.domain.file_versions import History
from memory_pipeline.domain.records import Level, Root
from memory_pipeline.memory.operations import Operation, Route, Stores
from memory_pipeline.memory.operations.payloads import SentRoot, UnwantedPath
from memory_pipeline.memory.results import Learned


class LearnPaths(Operation[Learned], frozen=True):
    """Learn files and folders of this machine. A client turns this into `LearnUploads`."""

    paths: list[str | os.PathLike[str]]
    level: str | None
    chunk_size: int | None
    code: bool
    dry_run: bool
    force: bool

    def execute(self, stores: Stores) -> Learned:
        from memory_pipeline.memory.ingest.discovery import discover
        from memory_pipeline.memory.ingest.pipeline import learn, preview
        from memory_pipeline.memory.ingest.roots import parse_roots

        registry = stores[0].registry(for_reading=self.dry_run)
        roots = parse_roots(self.paths, self.level, self.chunk_size, self.code, registry)
        survey = discover(stores[0], roots, touch=not self.dry_run, force=self.force)
        return (preview if self.dry_run else learn)(stores[0], survey)


class LearnUploads(Operation[Learned], frozen=True):
    """Learn the files in the body, as a client's `mem learn` does. A dry run adds `chunks`."""

    route = Route("POST", "/memory/learn", "write", "ingest", is_bulk=True)

    roots: list[SentRoot]
    level: Level | None = None
    chunk_size: Annotated[int, Meta(ge=MIN_CHUNK_SIZE)] | None = None
    code: bool = False
    dry_run: bool = False
    force: bool = False
    histories: list[History] = []

    def execute(self, stores: Stores) -> Learned:
        from memory_pipeline.memory.ingest import uploads

        options = uploads.UploadOptions(self.level, self.chunk_size, self.code)
        return uploads.learn(
            stores[0], self.roots, options, self.histories, dry_run=self.dry_run, force=self.force
        )


class UnlearnPaths(Operation[Learned], frozen=True):
    """Unlearn files and folders of this machine. A client turns this into `UnlearnUploads`."""

    paths: list[str | os.PathLike[str]]

    def execute(self, stores: Stores) -> Learned:
        from memory_pipeline.memory.ingest.pipeline import unlearn
        from memory_pipeline.memory.ingest.roots import parse_places

        return unlearn(stores[0], parse_places(self.paths, stores[0].registry()))


class UnlearnUploads(Operation[Learned], frozen=True):
    """Take files and folders out of memory, as a client's `mem unlearn` does."""

    route = Route("POST", "/memory/unlearn", "write", "ingest")

    places: list[UnwantedPath]

    def execute(self, stores: Stores) -> Learned:
        from memory_pipeline.memory.ingest import uploads

        return uploads.unlearn(stores[0], self.places)


class RootList(Struct, frozen=True):
    roots: list[Root]


class ListRoots(Operation[RootList], frozen=True):
    """List the files and folders that were learned, with their options."""

    route = Route("GET", "/memory/roots", "read", "lookup")

    def execute(self, stores: Stores) -> RootList:
        with stores[0].reading() as index:
            return RootList(index.catalog.roots())
