"""After the streams are amended, make anew all that was derived from them."""

import shutil
from collections.abc import Iterable
from contextlib import closing

from memory_pipeline.locations import GLOBAL, is_cache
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

    if not (report := rebuild(store, dry_run=False, verify_parity=False)).swapped:
        raise ParityError(report)
    snapshot = store.snapshot()
    for table in {*snapshot.folder.glob("vectors-*")} - {snapshot.vectors(store.embedder.name)}:
        table.unlink()


def refresh_pages(store: Store) -> None:
    from memory_pipeline.memory.lessons.materializing import compile_skills, materialize
    from memory_pipeline.memory.vault import write_vault

    if is_cache(store.home):
        return
    if store.folder("vault").exists():
        write_vault(store)
    if (folder := store.folder("materialized")).exists():
        with closing(Store(store.home, GLOBAL, store.settings, store.embedder)) as everyones:
            readable = [store] if store.project == GLOBAL else [store, everyones]
            materialize(compile_skills(readable), folder, store.project)
