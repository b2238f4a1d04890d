"""`Memory`: everything that `mem` does, for Python programs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, cast

from memory_pipeline.config.locations import find_home, server_url
from memory_pipeline.domain.errors import DiskError, InputError
from memory_pipeline.embedding import Embedder
from memory_pipeline.memory.lessons.results import DEFAULT_BUDGET
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.store_factory import PathLike, open_stores

if TYPE_CHECKING:
    from memory_pipeline.domain.records import Root
    from memory_pipeline.domain.signature_rules import Rule
    from memory_pipeline.memory import results
    from memory_pipeline.memory.lessons import results as answers
    from memory_pipeline.memory.lessons.lookup import MatchedLesson
    from memory_pipeline.memory.results import Hits
    from memory_pipeline.memory.search.query import Fusion, Mode, SearchQuery
    from memory_pipeline.signatures.failure import Output, Signature
    from memory_pipeline.sources.note_validation import Note


def memory_from_stores(stores: Sequence[Store]) -> Memory:
    """A `Memory` on stores that are open already."""
    memory = object.__new__(_remote() if stores[0].settings.url else Memory)
    memory._attach(stores)
    return memory


def sync_lessons(stores: Sequence[Store], *, only_news: bool = False) -> list[str]:
    """As a client, exchange lessons with the server, or do so only if some wait to be sent.

    Returns why that could not be done.
    """
    return memory_from_stores(stores)._try_exchange(only_news=only_news)


class Memory:
    """One project's memory. Reads cover the project `global` as well.

    Many threads and processes may use one home at once. If the settings name a server, this is
    a client of it.
    """

    # Each method imports its own stages, so that a query does not wait for a Markdown parser.

    def __new__(cls, home: PathLike | None = None, *_: object, **__: object) -> Self:
        if cls is Memory and server_url(find_home(home)):
            return cast(Self, object.__new__(_remote()))
        return object.__new__(cls)

    def __init__(
        self,
        home: PathLike | None = None,
        project: str | None = None,
        *,
        embedder: Embedder | None = None,
    ) -> None:
        stores = open_stores(home, project, embedder)
        if stores[0].settings.url and not isinstance(self, _remote()):
            raise InputError("A subclass of Memory cannot be a client. Unset POIMEN_URL.")
        self._attach(stores)

    @property
    def project(self) -> str:
        return self._store.project

    def projects(self) -> list[str]:
        """The projects that hold something, and that may be read."""
        return self._store.projects()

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
        """Learn files and folders. What was edited or deleted since the last time is superseded.

        A checkout that is older than what memory holds supersedes that only with `force`.
        """
        from memory_pipeline.memory.ingest.discovery import discover
        from memory_pipeline.memory.ingest.pipeline import learn, preview
        from memory_pipeline.memory.ingest.roots import parse_roots

        registry = self._store.registry(for_reading=dry_run)
        roots = parse_roots(listed_paths(paths), level, chunk_size, code, registry)
        survey = discover(self._store, roots, touch=not dry_run, force=bool(force))
        return (preview if dry_run else learn)(self._store, survey)

    def unlearn(self, paths: PathLike | Iterable[PathLike]) -> results.Learned:
        """Take files and folders out of memory, until they are learned again."""
        from memory_pipeline.memory.ingest.pipeline import unlearn
        from memory_pipeline.memory.ingest.roots import parse_places

        return unlearn(self._store, parse_places(listed_paths(paths), self._store.registry()))

    def add(
        self,
        text: str,
        *,
        source: str | None = None,
        title: str | None = None,
        level: str | None = None,
        tags: Sequence[str] = (),
        meta: Mapping[str, object] | None = None,
        supersedes: str | None = None,
    ) -> results.Added:
        """Remember one note. A long one is chunked, and its id stands for all its chunks."""
        from memory_pipeline.sources.note_validation import parse_note

        labels = {"source": source, "title": title, "level": level, "tags": tags, "meta": meta}
        return self._add(parse_note({"text": text, **labels}), supersedes)

    def add_many(self, notes: Iterable[Mapping[str, object]]) -> list[results.Added]:
        """Remember several notes, all or none. Each has `add`'s arguments, but for `supersedes`."""
        from memory_pipeline.memory.ingest.notes import parse_notes

        return self._add_all(parse_notes(notes))

    def query(
        self,
        text: str,
        *,
        limit: int = 10,
        floor: float | None = None,
        levels: Sequence[str] = (),
        tags: Sequence[str] = (),
        mode: Mode = "hybrid",
        fusion: Fusion = "score",
        rerank: bool = False,
    ) -> Hits:
        """Search by meaning and by words. A hit has any of the levels and all of the tags."""
        from memory_pipeline.memory.search.query import parse_query

        return self._search(parse_query(text, limit, floor, levels, tags, mode, fusion, rerank))

    def signature(self, output: Output, *, tool: str | None = None) -> Signature | None:
        """Sign an output, by this project's rules too. `None` if there is nothing to sign."""
        from memory_pipeline.memory.lessons.index_access import project_rules
        from memory_pipeline.signatures.failure import Failure, read_output

        failure = Failure(read_output(output), project_rules(self._store))
        return failure.signed(tool) if failure.causes else None

    def teach(
        self, output: Output, fix: str, *, tool: str | None = None, by_agent: bool = False
    ) -> answers.Taught:
        """Store the fix for a failure. An agent's is in the brief once its error has recurred."""
        from memory_pipeline.memory.lessons.writer import teach
        from memory_pipeline.signatures.failure import read_output

        return teach(self._store, read_output(output), fix, tool, by_agent=bool(by_agent))

    def lookup(
        self,
        output: Output | None = None,
        *,
        tool: str | None = None,
        floor: float | None = None,
        similar: bool = False,
    ) -> answers.Matches:
        """The lessons for a failure, best first. Without an output, a tool's proven lessons."""
        from memory_pipeline.memory.lessons.lookup import lookup, proven_lessons
        from memory_pipeline.signatures.failure import read_output

        if output is None:
            return proven_lessons(self._readable, tool, floor)
        matches, exact = lookup(self._readable, read_output(output), floor=floor, similar=similar)
        self._note_shown(exact)
        return matches

    def capture(
        self, cmd: str, *, exit: int, output: Output | None = None, cwd: PathLike | None = None
    ) -> answers.Captured:
        """Record a command that has run."""
        from memory_pipeline.memory.capture.recorder import capture

        return capture(self._readable, cmd, exit, output, cwd)

    def resolve(self, *, fix: str | None = None) -> answers.Resolved:
        """Learn from the captured failures that were fixed. `fix` words the latest one's lesson."""
        from memory_pipeline.memory.capture.lesson_extraction import resolve

        return resolve(self._readable, fix)

    def context(
        self,
        *,
        tool: str | None = None,
        task: str | None = None,
        output: Output | None = None,
        budget: int = DEFAULT_BUDGET,
    ) -> answers.Context:
        """Lessons, then notes, then reference, in at most `budget` tokens."""
        from memory_pipeline.memory.lessons.context import build_context
        from memory_pipeline.signatures.failure import read_output

        text = None if output is None else read_output(output)
        context, exact = build_context(self._readable, tool, task, text, budget)
        self._note_shown(exact)
        return context

    def brief(self, *, cwd: PathLike | None = None) -> answers.Brief:
        """What a new conversation in a folder is told: the lessons likeliest to save a failure."""
        from memory_pipeline.memory.lessons.brief import build_brief

        self._try_exchange()
        return build_brief(self._readable, _checkout(cwd))

    def lessons(self, *, kind: str | None = None, all: bool = False) -> answers.LessonList:
        """The advice that applies here, or one kind of lesson. `all` adds work and stale ones."""
        from memory_pipeline.memory.lessons.listing import list_lessons

        self._try_exchange()
        return list_lessons(self._readable, kind, _checkout(None), everything=bool(all))

    def promote(self, id: str, *, undo: bool = False) -> answers.ListedLesson:
        """Make a lesson apply in all of the user's projects, until this is undone."""
        from memory_pipeline.memory.lessons.listing import promote
        from memory_pipeline.memory.search.records import resolve

        target = resolve(self._readable, id)
        return promote(target.store, target.id, undo=bool(undo))

    def report(self, *, since: str | None = None) -> answers.Report:
        """What memory did on this machine since a date, or within a span such as `7d`."""
        from memory_pipeline.memory.lessons.activity_report import build_report

        return build_report(self._readable, since)

    def materialize(self, out: PathLike | None = None) -> answers.Materialized:
        """Write proven lessons and L2 knowledge as SKILL.md folders."""
        from memory_pipeline.memory.lessons.skill_md_export import materialize

        if out == "":
            raise InputError("The folder for the skills has an empty name.")
        folder = self._store.folder("materialized") if out is None else Path(listed_paths([out])[0])
        return materialize(self._skills(), folder, self.project)

    def rules(self, file: PathLike | None = None) -> list[Rule]:
        """This project's own signature rules, after those of a TOML file have replaced them."""
        from memory_pipeline.memory.lessons.signature_rules import own_rules, read_rules, set_rules

        if file is not None:
            set_rules(self._store, read_rules(listed_paths([file])[0]))
        return own_rules(self._store)

    def show(self, id: str) -> results.Shown:
        """A record, a lesson or a captured run with its history, also if it is no longer live."""
        from memory_pipeline.memory.search.records import show

        return show(self._readable, id)

    def forget(self, id: str, *, undo: bool = False) -> results.Forgotten:
        """Keep a record out of search, even if it is learned again, until this is undone."""
        from memory_pipeline.memory.admin.forget import forget_record
        from memory_pipeline.memory.search.records import resolve

        return forget_record(resolve(self._readable, id), undo=undo)

    def forget_author(self, author: str, *, undo: bool = False) -> results.AuthorForgotten:
        """Forget every record and lesson that one author brought into this project."""
        from memory_pipeline.memory.admin.forget import forget_author

        return forget_author(self._store, author, undo=undo)

    def purge(
        self, ids: str | Iterable[str] = (), *, matching: str | None = None, dry_run: bool = False
    ) -> results.Purged:
        """Erase records by their ids, or all that holds a text, from every file of the home."""
        return self._purge(_listed_ids(ids), matching, bool(dry_run))

    def export(self, file: PathLike) -> results.Exported:
        """Write the whole project to one archive."""
        from memory_pipeline.memory.transfer.archive import create_archive

        with create_archive(listed_paths([file])[0]) as (path, opened):
            return self._export(opened, str(path))

    def import_(self, file: PathLike) -> results.Imported:
        """Merge an archive into this project. To do so again adds nothing."""
        from memory_pipeline.memory.transfer.archive import open_archive

        with open_archive(listed_paths([file])[0]) as opened:
            return self._import(opened)

    def rebuild(self, *, dry_run: bool = False, verify_parity: bool = False) -> results.Rebuilt:
        """Make the index anew from the log, and swap it in if it matches."""
        from memory_pipeline.memory.admin.rebuild import rebuild

        return rebuild(self._store, dry_run=dry_run, verify_parity=verify_parity)

    def vault(self) -> results.Vault:
        """Bring the Markdown view of the live knowledge up to date."""
        from memory_pipeline.memory.admin.vault import write_vault

        return write_vault(self._store)

    def verify(self) -> results.Verified:
        """Check the logs' hashes, and the indexes against the logs."""
        from memory_pipeline.memory.admin.health import verify

        return verify(self._readable)

    def status(self) -> results.Status:
        from memory_pipeline.memory.admin.health import status

        return status(self._store)

    def close(self) -> None:
        for store in self._readable:
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attach(self, stores: Sequence[Store]) -> None:
        self._readable, self._store = stores, stores[0]

    def _roots(self) -> list[Root]:
        with self._store.reading() as index:
            return index.catalog.roots()

    def _add(self, note: Note, supersedes: str | None) -> results.Added:
        from memory_pipeline.memory.ingest.notes import add_note

        return add_note(self._store, note, supersedes)

    def _add_all(self, notes: Sequence[Note]) -> list[results.Added]:
        from memory_pipeline.memory.ingest.notes import add_notes

        return add_notes(self._store, notes)

    def _search(self, query: SearchQuery) -> Hits:
        from memory_pipeline.memory.search.query import search

        return search(self._readable, query)

    def _purge(self, ids: list[str], matching: str | None, dry_run: bool) -> results.Purged:
        from memory_pipeline.memory.purge.pipeline import purge

        return purge(self._readable, ids, matching, dry_run=dry_run)

    def _export(self, file: BinaryIO, name: str) -> results.Exported:
        from memory_pipeline.memory.transfer.exporter import export

        return export(self._store, file, name)

    def _import(self, file: BinaryIO) -> results.Imported:
        from memory_pipeline.memory.transfer.importer import import_archive

        return import_archive(self._store, file)

    def _skills(self) -> Mapping[str, str]:
        from memory_pipeline.memory.lessons.skill_md_export import compile_skills

        return compile_skills(self._readable)

    def _try_exchange(self, *, only_news: bool = False) -> list[str]:
        return []

    def _note_shown(self, fixes: Sequence[MatchedLesson]) -> None:
        store = self._store
        if fixes and store.settings.capture and (store.folder("log") / "capture").exists():
            from memory_pipeline.memory.capture.fix_outcomes import record_shown_fixes

            with suppress(DiskError):  # The answer matters more than its record.
                record_shown_fixes(store, fixes)


def _checkout(cwd: PathLike | None) -> str:
    from memory_pipeline.memory.capture.working_folders import checkout_of, working_folder

    return checkout_of(working_folder(cwd))


def _remote() -> type[Memory]:
    from memory_pipeline.remote.backend import RemoteMemory

    return RemoteMemory


def listed_paths(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    listed: list[Any] = list(paths) if is_many else [paths]  # type: ignore[arg-type]
    for path in listed:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"{path!r} is not a path.")
    return listed


def _listed_ids(ids: object) -> list[str]:
    is_many = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
    return [str(id) for id in ids] if is_many else [str(ids)]  # type: ignore[attr-defined]
