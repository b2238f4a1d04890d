"""After the streams are amended, make anew all that was derived from them."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack, closing

from memory_pipeline.config.locations import GLOBAL, all_projects, home_owner, is_cache
from memory_pipeline.domain.lessons import SUMMARY
from memory_pipeline.memory.lessons.synthesis import OTHER_TOOLS, refresh_summaries
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.streams import CAPTURE, stream


def drop_caches(store: Store, streams: Iterable[str]) -> None:
    """Those that an amendment does not outdate by itself, since it leaves the chain as it was."""
    for name in streams:
        if name == CAPTURE:
            with stream(store, CAPTURE).lock():
                for cache in store.folder("index").glob("*.json"):
                    cache.unlink(missing_ok=True)
        elif "/" in name:
            shutil.rmtree(store.folder("snapshots") / name, ignore_errors=True)


def rebuild_index(store: Store) -> None:
    """New files, since a database keeps deleted rows in its free pages and its write-ahead log."""
    if is_cache(store.home):
        with store.log.lock():
            store.indexes.create_live().close()
        return
    from memory_pipeline.memory.rebuild import ParityError, rebuild
    from memory_pipeline.memory.snapshotting import clear_workspaces

    clear_workspaces(store, wait=True)  # A snapshot that is under way may be of the old lines.
    if not (report := rebuild(store, dry_run=False, verify_parity=False)).swapped:
        raise ParityError(report)
    snapshot = store.snapshot()
    for table in {*snapshot.folder.glob("vectors-*")} - {snapshot.vectors(store.embedder.name)}:
        table.unlink()


def refresh_pages(store: Store) -> None:
    from memory_pipeline.memory.vault import write_vault

    if is_cache(store.home):
        return
    _refresh_summaries(store.used_by(home_owner()))
    if store.folder("vault").exists():
        write_vault(store)
    for project in {store.project, *(all_projects(store.home) if store.project == GLOBAL else ())}:
        _materialize(store, project)


def _refresh_summaries(store: Store) -> None:
    """Where the latest one was erased, an earlier one stands, with advice that was withdrawn."""
    with store.writing() as index:
        keys = [one.key for one in index.catalog.documents() if one.key.startswith(SUMMARY)]
        for tool in (key.removeprefix(SUMMARY) for key in keys):
            refresh_summaries(store, index, None if tool == OTHER_TOOLS else tool)


def _materialize(store: Store, project: str) -> None:
    from memory_pipeline.memory.lessons.materializing import compile_skills, materialize

    with ExitStack() as opened:
        readable = [
            opened.enter_context(closing(Store(store.home, name, store.settings, store.embedder)))
            for name in dict.fromkeys([project, GLOBAL])
        ]
        if (folder := readable[0].folder("materialized")).exists():
            materialize(compile_skills(readable), folder, project)
