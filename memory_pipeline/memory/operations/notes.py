"""Requests about notes and upkeep."""

from typing import Any

from msgspec import Struct

from memory_pipeline.domain.records import Level
from memory_pipeline.memory.operations import Request, Strict
from memory_pipeline.memory.results import Added, Exported


class SentNote(Strict, frozen=True):
    text: str
    source: str | None = None
    title: str | None = None
    kind: Level | None = None
    tags: list[str] | None = None
    metadata: dict[str, Any] | None = None


class Ingest(Request, frozen=True):
    route = "/memory/ingest"

    text: str
    source: str | None = None
    title: str | None = None
    kind: Level | None = None
    tags: list[str] | None = None
    metadata: dict[str, Any] | None = None
    supersedes: str | None = None


class IngestBatch(Request, frozen=True):
    route = "/memory/ingest/batch"

    notes: list[SentNote]


class BatchAdded(Struct, frozen=True):
    results: list[Added]


class Show(Request, frozen=True):
    method, route = "GET", "/memory/show"

    id: str


class Forget(Request, frozen=True):
    route = "/memory/forget"

    id: str
    undo: bool = False


class ForgetAuthor(Request, frozen=True):
    route = "/memory/forget/author"

    author: str
    undo: bool = False


class Purge(Request, frozen=True):
    route = "/memory/purge"

    ids: list[str] = []
    matching: str | None = None
    dry_run: bool = False


class Export(Request, frozen=True):
    method, route = "GET", "/memory/export"


class Packed(Struct, frozen=True):
    report: Exported
    archive: bytes


class Import(Request, frozen=True):
    route = "/memory/import"

    archive: bytes


class Rebuild(Request, frozen=True):
    route = "/memory/rebuild"

    dry_run: bool = False
    verify_parity: bool = False


class Verify(Request, frozen=True):
    route = "/memory/verify"


class GetStatus(Request, frozen=True):
    method, route = "GET", "/memory/status"


class GetVault(Request, frozen=True):
    method, route = "GET", "/memory/vault"


class GetVaultPages(Request, frozen=True):
    method, route = "GET", "/memory/vault/pages"


class Materialize(Request, frozen=True):
    method, route = "GET", "/memory/materialize"


class Pages(Struct, frozen=True):
    """Texts for the caller to write, by their names."""

    pages: dict[str, str]
