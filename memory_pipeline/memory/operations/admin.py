"""Operations on a whole project: status, verify, rebuild, vault, purge, export and import."""

from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

from msgspec import Struct

from memory_pipeline.memory import results
from memory_pipeline.memory.operations import Operation, Route, Stores
from memory_pipeline.memory.operations.payloads import Pages


class GetStatus(Operation[results.Status], frozen=True):
    """Describe what the project holds, as `mem status`."""

    route = Route("GET", "/memory/status", "read", "lookup")

    def execute(self, stores: Stores) -> results.Status:
        from memory_pipeline.memory.admin.health import status

        return status(stores[0])

    def serve(self, stores: Stores) -> results.Status:
        """Leave out the log of the hooks on the server's own machine."""
        return replace(self.execute(stores), hook_log=None)


class Verify(Operation[results.VerifyReport], frozen=True):
    """Check the logs' hashes, and the indexes against the logs, as `mem verify`."""

    route = Route("POST", "/memory/verify", "read", "upkeep", in_background=True)

    def execute(self, stores: Stores) -> results.VerifyReport:
        from memory_pipeline.memory.admin.health import verify

        return verify(stores)

    def serve(self, stores: Stores) -> results.VerifyReport:
        """Refuse a project that does not exist, for which the check would prove nothing."""
        from memory_pipeline.memory.admin.health import require_visible

        require_visible(stores[0])
        return self.execute(stores)


class Rebuild(Operation[results.Rebuilt], frozen=True):
    """Rebuild the index from the log, as `mem rebuild`. Queries and writes go on meanwhile."""

    route = Route("POST", "/memory/rebuild", "admin", "upkeep", in_background=True)

    dry_run: bool = False
    verify_parity: bool = False

    def execute(self, stores: Stores) -> results.Rebuilt:
        from memory_pipeline.memory.admin.rebuild import rebuild

        return rebuild(stores[0], dry_run=self.dry_run, verify_parity=self.verify_parity)


class WriteVault(Operation[results.Vault], frozen=True):
    """Update the Markdown view in the server's home, as `mem vault`, and list its pages."""

    route = Route("GET", "/memory/vault", "read", "query")

    def execute(self, stores: Stores) -> results.Vault:
        from memory_pipeline.memory.admin.vault import write_vault

        return write_vault(stores[0])


class GetVaultPages(Operation[Pages], frozen=True):
    """Return the texts of the Markdown view, by their paths within it."""

    route = Route("GET", "/memory/vault/pages", "read", "query")

    def execute(self, stores: Stores) -> Pages:
        from memory_pipeline.memory.admin.vault import vault_pages

        return Pages(dict(vault_pages(stores[0])))


class Purge(Operation[results.PurgeReport], frozen=True):
    """Erase records by id, or the text `matching` from every project that the caller administers.

    This is `mem purge`.
    """

    route = Route("POST", "/memory/purge", "admin", "upkeep", in_background=True)

    ids: list[str] = []
    matching: str | None = None
    dry_run: bool = False

    def execute(self, stores: Stores) -> results.PurgeReport:
        from memory_pipeline.memory.purge.pipeline import purge

        return purge(stores, self.ids, self.matching, dry_run=self.dry_run)


class ExportToFile(Operation[results.Exported], frozen=True):
    """Write the project to an open file. A client turns this into `DownloadArchive`."""

    file: BinaryIO
    name: str

    def execute(self, stores: Stores) -> results.Exported:
        from memory_pipeline.memory.transfer.exporter import export

        return export(stores[0], self.file, self.name)


class ArchiveResponse(Struct, frozen=True):
    report: results.Exported
    archive: bytes


class DownloadArchive(Operation[ArchiveResponse], frozen=True):
    """Return the whole project as an `archive` in base64, as `mem export`."""

    route = Route("GET", "/memory/export", "admin", "upkeep", in_background=True)

    def execute(self, stores: Stores) -> ArchiveResponse:
        report = ExportToFile(self.project, archive := BytesIO(), "").execute(stores)
        return ArchiveResponse(report, archive.getvalue())


class ImportFromFile(Operation[results.Imported], frozen=True):
    """Merge an open archive into the project. A client turns this into `UploadArchive`."""

    file: BinaryIO

    def execute(self, stores: Stores) -> results.Imported:
        from memory_pipeline.memory.transfer.importer import import_archive

        return import_archive(stores[0], self.file)


class UploadArchive(Operation[results.Imported], frozen=True):
    """Merge an `archive`, given in base64, into the project, as `mem import`."""

    route = Route("POST", "/memory/import", "admin", "upkeep", is_bulk=True, in_background=True)

    archive: bytes

    def execute(self, stores: Stores) -> results.Imported:
        return ImportFromFile(self.project, BytesIO(self.archive)).execute(stores)
