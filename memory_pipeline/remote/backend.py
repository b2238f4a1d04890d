"""`Memory`, when the settings name a server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import msgspec

from memory_pipeline.config.locations import hook_log
from memory_pipeline.domain.errors import (
    InputError,
    PoimenError,
    ServiceError,
    StoreError,
    UnknownIdError,
)
from memory_pipeline.domain.signature_rules import Rule, rules_from_tables
from memory_pipeline.memory.facade import Memory, listed_paths
from memory_pipeline.memory.lessons import results as lessons
from memory_pipeline.memory.operations import lessons as p
from memory_pipeline.memory.store_factory import PathLike
from memory_pipeline.remote.cache import ClientCache
from memory_pipeline.remote.connection import LONG_TIMEOUT, SHORT_TIMEOUT, ServerConnection
from memory_pipeline.remote.sync import exchange, pending_updates

if TYPE_CHECKING:
    from memory_pipeline.domain.records import Level, Root
    from memory_pipeline.memory import results
    from memory_pipeline.memory.results import Hits
    from memory_pipeline.memory.search.query import SearchQuery
    from memory_pipeline.memory.store import Store
    from memory_pipeline.signatures.failure import Output, Signature
    from memory_pipeline.sources.note_validation import Note

_CACHED = "The lessons are those that were cached here, and new ones are sent later."


class RemoteMemory(Memory):
    """Notes and search are the server's. Failures are signed and captured here, on the caches."""

    def _attach(self, stores: Sequence[Store]) -> None:
        super()._attach(stores)
        self._caches = cast(Sequence[ClientCache], stores)
        self._server = ServerConnection(self._store.home, self._store.settings)
        self._has_exchanged = False

    def projects(self) -> list[str]:
        if not self._has_exchanged:
            self._try_exchange()
        return super().projects()

    def learn(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        dry_run: bool = False,
        chunk_size: int | None = None,
        level: str | None = None,
        code: bool = False,
        force: bool = False,
    ) -> results.Learned:
        from memory_pipeline.memory.ingest.roots import parse_roots, with_known_keys
        from memory_pipeline.memory.operations.files import Learn
        from memory_pipeline.memory.results import Learned, Preview
        from memory_pipeline.remote.uploads import outside_git, sent_root
        from memory_pipeline.sources.scan import git_histories, scan_roots

        registry = self._store.registry(for_reading=dry_run)
        named = parse_roots(listed_paths(paths), level, chunk_size, code, registry)
        known = self._roots()
        sightings = scan_roots(
            with_known_keys(named, known, registry, self.project), known, registry
        )
        roots = [sent_root(seen) for seen in sightings]
        histories = git_histories(sightings, known)
        histories += [history for seen in sightings for history in outside_git(seen)]
        options = (named[0][1].level, chunk_size, bool(code), bool(dry_run), bool(force), histories)
        answer = Preview if dry_run else Learned
        return self._server.call(Learn(self.project, roots, *options), answer, wait=LONG_TIMEOUT)

    def unlearn(self, paths: PathLike | Iterable[PathLike]) -> results.Learned:
        from memory_pipeline.memory.ingest.roots import parse_places
        from memory_pipeline.memory.operations.files import SentPath, Unlearn, UnwantedPath
        from memory_pipeline.memory.results import Learned

        places = parse_places(listed_paths(paths), self._store.registry())
        unwanted = [UnwantedPath(SentPath.of(place), exists) for place, exists in places.items()]
        return self._server.call(Unlearn(self.project, unwanted), Learned, wait=LONG_TIMEOUT)

    def signature(self, output: Output, *, tool: str | None = None) -> Signature | None:
        self._try_exchange()
        return super().signature(output, tool=tool)

    def teach(
        self, output: Output, fix: str, *, tool: str | None = None, by_agent: bool = False
    ) -> lessons.Taught:
        from memory_pipeline.memory.lessons.writer import parse_fix
        from memory_pipeline.signatures.failure import read_output

        request = p.Teach(self.project, read_output(output), parse_fix(fix), tool, bool(by_agent))
        try:
            taught = self._server.call(request, lessons.Taught, wait=SHORT_TIMEOUT)
        except (ServiceError, StoreError) as error:
            taught = super().teach(request.output, fix, tool=tool, by_agent=by_agent)
            later = f"{error} The lesson is in use here, and is sent later."
            return msgspec.structs.replace(taught, warnings=[*taught.warnings, later])
        self._try_exchange(patient=True)
        return taught

    def lookup(
        self,
        output: Output | None = None,
        *,
        tool: str | None = None,
        floor: float | None = None,
        similar: bool = False,
    ) -> lessons.Matches:
        from memory_pipeline.signatures.failure import read_output

        text = read_output(output) if similar and output is not None else None
        away = self.exchange()
        matches = super().lookup(output if text is None else text, tool=tool, floor=floor)
        if text and not matches and not away:
            found = self._server.call(p.Lookup(self.project, text, tool, floor, True), p.LookedUp)
            return lessons.Matches(found.matches, found.signature, found.degraded)
        matches.degraded += away
        return matches

    def capture(
        self, cmd: str, *, exit: int, output: Output | None = None, cwd: PathLike | None = None
    ) -> lessons.Captured:
        captured = super().capture(cmd, exit=exit, output=output, cwd=cwd)
        self._try_exchange(only_news=True)
        return captured

    def resolve(self, *, fix: str | None = None) -> lessons.Resolved:
        # First, so that a fix that the team knows is confirmed, and not learned anew.
        away = self._try_exchange()
        resolved = super().resolve(fix=fix)
        return msgspec.structs.replace(
            resolved, degraded=away or self._try_exchange(only_news=True)
        )

    def context(
        self,
        *,
        tool: str | None = None,
        task: str | None = None,
        output: Output | None = None,
        budget: int = lessons.DEFAULT_BUDGET,
    ) -> lessons.Context:
        from memory_pipeline.memory.lessons.lookup import lookup
        from memory_pipeline.signatures.failure import read_output

        text = None if output is None else read_output(output)
        self._try_exchange(only_news=text is None)
        request = p.GetContext(self.project, tool, task, budget, text)
        context = self._server.call(request, lessons.Context)
        if text and (given := {item.id for item in context.tier_1}):
            exact = lookup(self._caches, text).exact
            self._note_shown([one for one in exact if one.match.id in given])
        return context

    def promote(self, id: str, *, undo: bool = False) -> lessons.ListedLesson:
        raise InputError(
            "A team's lessons stay in their project. To give one to all of the team's projects, "
            "teach it with `mem teach --project global`."
        )

    def rules(self, file: PathLike | None = None) -> list[Rule]:
        from memory_pipeline.memory.lessons.signature_rules import read_rules

        if file is None:
            return list(
                rules_from_tables(self._server.call(p.GetRules(self.project), p.Rules).rules)
            )
        tables = read_rules(listed_paths([file])[0])
        self._server.call(p.SetRules(self.project, tables), p.Rules, wait=LONG_TIMEOUT)
        self._try_exchange(patient=True)
        return list(rules_from_tables(tables))

    def show(self, id: str) -> results.Shown:
        from memory_pipeline.memory.operations.notes import Show
        from memory_pipeline.memory.results import Shown

        try:
            return self._server.call(Show(self.project, str(id)), Shown)
        except (UnknownIdError, ServiceError):
            with suppress(InputError):  # A captured run, or a lesson that is not sent yet.
                return super().show(id)
            raise

    def forget(self, id: str, *, undo: bool = False) -> results.Forgotten:
        from memory_pipeline.memory.operations.notes import Forget
        from memory_pipeline.memory.results import Forgotten

        self._try_exchange(only_news=True)
        forgotten = self._server.call(Forget(self.project, str(id), bool(undo)), Forgotten)
        self._try_exchange(patient=True)
        return forgotten

    def forget_author(self, author: str, *, undo: bool = False) -> results.AuthorForgotten:
        from memory_pipeline.memory.operations.notes import ForgetAuthor
        from memory_pipeline.memory.results import AuthorForgotten

        request = ForgetAuthor(self.project, author, bool(undo))
        forgotten = self._server.call(request, AuthorForgotten, wait=LONG_TIMEOUT)
        self._try_exchange(patient=True)
        return forgotten

    def rebuild(self, *, dry_run: bool = False, verify_parity: bool = False) -> results.Rebuilt:
        from memory_pipeline.memory.operations.notes import Rebuild
        from memory_pipeline.memory.results import Rebuilt

        request = Rebuild(self.project, bool(dry_run), bool(verify_parity))
        return self._server.call(request, Rebuilt, wait=LONG_TIMEOUT)

    def vault(self) -> results.Vault:
        from memory_pipeline.memory.admin.vault import write_pages
        from memory_pipeline.memory.operations.notes import GetVaultPages, Pages

        pages = self._server.call(GetVaultPages(self.project), Pages, wait=LONG_TIMEOUT).pages
        return write_pages(self._store.folder("vault"), _inside(pages).items())

    def verify(self) -> results.Verified:
        from memory_pipeline.memory.operations.notes import Verify
        from memory_pipeline.memory.results import Verified

        return self._server.call(Verify(self.project), Verified, wait=LONG_TIMEOUT)

    def status(self) -> results.Status:
        from dataclasses import replace

        from memory_pipeline.memory.operations.notes import GetStatus
        from memory_pipeline.memory.results import Status

        self._try_exchange(patient=True)
        status = self._server.call(GetStatus(self.project), Status)
        unsent = [
            f"Lessons and outcomes of {cache.project} that wait here, because the token lacks the "
            f"write scope or the server refuses them: {len(news):,}."
            for cache in self._caches
            if (news := pending_updates(cache))
        ]
        log = str(path) if (path := hook_log(self._store.home)).exists() else None
        degraded = [*status.degraded, *unsent]
        return replace(status, server=self._server.url, hook_log=log, degraded=degraded)

    def _roots(self) -> list[Root]:
        from memory_pipeline.memory.operations.files import GetRoots, KnownRoots

        return self._server.call(GetRoots(self.project), KnownRoots).roots

    def _add(self, note: Note, supersedes: str | None) -> results.Added:
        from memory_pipeline.memory.operations.notes import Ingest
        from memory_pipeline.memory.results import Added

        request = Ingest(self.project, *_fields(note), supersedes)
        added = self._server.call(request, Added, wait=LONG_TIMEOUT)
        if supersedes:  # It may have been a lesson.
            self._try_exchange(patient=True)
        return added

    def _add_all(self, notes: Sequence[Note]) -> list[results.Added]:
        from memory_pipeline.memory.operations.notes import BatchAdded, IngestBatch, SentNote

        request = IngestBatch(self.project, [SentNote(*_fields(note)) for note in notes])
        return self._server.call(request, BatchAdded, wait=LONG_TIMEOUT).results if notes else []

    def _search(self, query: SearchQuery) -> Hits:
        from memory_pipeline.memory.operations import queries
        from memory_pipeline.memory.results import Hits

        text, limit, floor, (levels, tags), mode, fusion, rerank = query
        options = limit, floor, levels, tags, mode, fusion, bool(rerank)
        answer = self._server.call(queries.Query(self.project, text, *options), queries.Answered)
        return Hits(answer.results, answer.degraded)

    def _purge(self, ids: list[str], matching: str | None, dry_run: bool) -> results.Purged:
        from memory_pipeline.remote.purging import purge_both

        self._try_exchange(patient=True)
        return purge_both(self, self._server, ids, matching, dry_run=dry_run)

    def _export(self, file: BinaryIO, name: str) -> results.Exported:
        from dataclasses import replace

        from memory_pipeline.memory.operations.notes import Export, Packed

        self._try_exchange(only_news=True)
        packed = self._server.call(Export(self.project), Packed, wait=LONG_TIMEOUT)
        file.write(packed.archive)
        return replace(packed.report, file=name)

    def _import(self, file: BinaryIO) -> results.Imported:
        from memory_pipeline.memory.operations.notes import Import
        from memory_pipeline.memory.results import Imported

        imported = self._server.call(Import(self.project, file.read()), Imported, wait=LONG_TIMEOUT)
        self._try_exchange(patient=True)
        return imported

    def _skills(self) -> Mapping[str, str]:
        from memory_pipeline.memory.operations.notes import Materialize, Pages

        return _inside(self._server.call(Materialize(self.project), Pages).pages)

    def exchange(self, *, patient: bool = False) -> list[str]:
        """Returns why the caches may be out of date. A token that is refused is an error."""
        self._has_exchanged = True
        try:
            exchange(self._caches, self._server, patient=patient)
        except (ServiceError, StoreError) as error:
            return [f"{error} {_CACHED}"]
        return []

    def _try_exchange(self, *, only_news: bool = False, patient: bool = False) -> list[str]:
        try:
            if only_news and not any(map(pending_updates, self._caches)):
                return []
            return self.exchange(patient=patient)
        except PoimenError as error:
            return [f"{error} {_CACHED}"]


def _fields(note: Note) -> tuple[str, str, str, Level, list[str], dict[str, Any]]:
    return note.text, note.source, note.title, note.level, note.tags, note.meta


def _inside(pages: dict[str, str]) -> dict[str, str]:
    """A server does not get to choose where on this machine a file is written."""
    if any({"", ".", ".."} & set(name.split("/")) or "\0" in name for name in pages):
        raise ServiceError("The server named a page outside its folder. Nothing was written.")
    return pages
