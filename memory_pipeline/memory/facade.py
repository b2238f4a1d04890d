"""`Memory`: everything that `mem` does, for Python programs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from memory_pipeline.embedding import Embedder, open_embedder
from memory_pipeline.errors import InputError
from memory_pipeline.memory.store import Store
from memory_pipeline.settings import GLOBAL, find_home, find_project, load_settings

if TYPE_CHECKING:
    from memory_pipeline.memory import results
    from memory_pipeline.memory.hits import Hits
    from memory_pipeline.memory.search import Fusion, Mode

PathLike = str | os.PathLike[str]


def open_store(
    home: PathLike | None = None, project: str | None = None, embedder: Embedder | None = None
) -> Store:
    folder = find_home(home)
    settings = load_settings(folder)
    return Store(folder, find_project(project), settings, embedder or open_embedder(settings))


class Memory:
    """One project's memory. Reads cover the project `global` as well.

    Many threads and processes may use one home at once.
    """

    # Each method imports its own stages, so that a query does not wait for a Markdown parser.

    def __init__(
        self,
        home: PathLike | None = None,
        project: str | None = None,
        *,
        embedder: Embedder | None = None,
    ) -> None:
        self._store = store = open_store(home, project, embedder)
        self._readable = [store]
        if store.project != GLOBAL:
            self._readable.append(Store(store.home, GLOBAL, store.settings, store.embedder))

    @property
    def project(self) -> str:
        return self._store.project

    def learn(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        dry_run: bool = False,
        chunk_size: int | None = None,
        level: str | None = None,
    ) -> results.Learned:
        """Learn files and folders. What was edited or deleted since the last time is superseded."""
        from memory_pipeline.memory.ingest import learn, preview

        return (preview if dry_run else learn)(self._store, _listed(paths), level, chunk_size)

    def unlearn(self, paths: PathLike | Iterable[PathLike]) -> results.Learned:
        """Take files and folders out of memory, until they are learned again."""
        from memory_pipeline.memory.ingest import unlearn

        return unlearn(self._store, _listed(paths))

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
        from memory_pipeline.memory.notes import add_notes
        from memory_pipeline.sources.notes import parse_note

        labels = {"source": source, "title": title, "level": level, "tags": tags, "meta": meta}
        return add_notes(self._store, [parse_note({"text": text, **labels})], supersedes)[0]

    def add_many(self, notes: Iterable[Mapping[str, object]]) -> list[results.Added]:
        """Remember several notes, all or none. Each has `add`'s arguments, but for `supersedes`."""
        from memory_pipeline.memory.notes import add_notes, parse_notes

        return add_notes(self._store, parse_notes(notes))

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
        from memory_pipeline.memory.search import parse_query, search

        query = parse_query(text, limit, floor, levels, tags, mode, fusion, rerank)
        return search(self._readable, query)

    def show(self, id: str) -> results.Shown:
        """A record with its occurrences and history, also if it is no longer live."""
        from memory_pipeline.memory.curation import resolve, show

        return show(resolve(self._readable, id))

    def forget(self, id: str, *, undo: bool = False) -> results.Forgotten:
        """Keep a record out of search, even if it is learned again, until this is undone."""
        from memory_pipeline.memory.curation import forget, resolve

        return forget(resolve(self._readable, id), undo=undo)

    def rebuild(self, *, dry_run: bool = False, verify_parity: bool = False) -> results.Rebuilt:
        """Make the index anew from the log, and swap it in if it matches."""
        from memory_pipeline.memory.rebuild import rebuild

        return rebuild(self._store, dry_run=dry_run, verify_parity=verify_parity)

    def vault(self) -> results.Vault:
        """Bring the Markdown view of the live knowledge up to date."""
        from memory_pipeline.memory.vault import write_vault

        return write_vault(self._store)

    def verify(self) -> results.Verified:
        """Check the logs' hashes, and the indexes against the logs."""
        from memory_pipeline.memory.health import verify

        return verify(self._readable)

    def status(self) -> results.Status:
        from memory_pipeline.memory.health import status

        return status(self._store)

    def close(self) -> None:
        for store in self._readable:
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _listed(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    listed: list[Any] = list(paths) if is_many else [paths]  # type: ignore[arg-type]
    for path in listed:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"{path!r} is not a path.")
    return listed
