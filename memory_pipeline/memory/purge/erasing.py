"""Carry a plan out, so that a kill leaves all of it or none.

The amended lines and blobs, which hold no secret, are first staged beside the log. The audit event
then commits the purge. Every later step can be repeated from what is staged.
"""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec
from msgspec import Struct

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import CheckFailedError, ServiceError, disk_faults
from memory_pipeline.log import LogEntry
from memory_pipeline.log.blobs import pack_blobs, read_blobs
from memory_pipeline.log.file_log import amend_log
from memory_pipeline.memory.purge.planning import Plan
from memory_pipeline.memory.purge.tombstones import audits
from memory_pipeline.memory.purge.views import drop_caches, rebuild_index, refresh_pages
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.streams import LEARN, stream
from memory_pipeline.system.files import (
    locked,
    make_private_folder,
    sync,
    sync_folders,
    write_atomically,
)

AREAS = "log", "blobs", "index", "snapshots", "vault", "materialized"
"""The folders in which a purge changes a project's files."""

_STAGED = "staged.json"


class _Staged(Struct):
    audit: e.Purged
    lines: dict[str, list[LogEntry]]
    blobs: list[str]
    """Below the project's blobs, the file that each numbered one replaces."""


def purging(store: Store) -> AbstractContextManager[None]:
    """The sole right to purge a project. It is taken before any other lock."""
    return locked(store.folder("log") / "purge.lock")


def commit(store: Store, plan: Plan) -> None:
    """Under the log's lock, which has been held since the plan was made."""
    stage, blobs = _stage(store), store.folder("blobs")
    for number, (file, folder) in enumerate(plan.blobs.items()):
        masked = {name: plan.secret.masked(one) for name, one in read_blobs(file, folder).items()}
        write_atomically(stage / str(number), pack_blobs(file, masked))
    names = [file.relative_to(blobs).as_posix() for file in plan.blobs]
    digests = {name: [entry.amended for entry in lines] for name, lines in plan.lines.items()}
    audit = e.Purged(plan.ids, plan.parts, digests, names)
    write_atomically(stage / _STAGED, msgspec.json.encode(_Staged(audit, plan.lines, names)))
    store.log.append([e.encode_event(audit, store.caller.name)])


def is_unfinished(store: Store) -> bool:
    return _stage(store).exists()


def finish(store: Store) -> list[str]:
    """Within `purging`, do what is left of a committed purge. Returns why any of it must wait."""
    if not is_unfinished(store):
        return []
    with disk_faults():
        if staged := _committed(store):
            for name, lines in staged.lines.items():
                amend_log(stream(store, name), lines)
            _replace_blobs(store, staged.blobs)
            drop_caches(store, [*staged.lines])
            if LEARN in staged.lines:
                try:
                    rebuild_index(store)
                except (ServiceError, CheckFailedError) as error:
                    rebuild_index(store.embedded())
                    refresh_pages(store.embedded())
                    return [str(error)]
                refresh_pages(store)
            for area in AREAS:
                sync_folders(store.folder(area))
        (_stage(store) / _STAGED).unlink(missing_ok=True)
        shutil.rmtree(_stage(store))
    return []


def _committed(store: Store) -> _Staged | None:
    if not (file := _stage(store) / _STAGED).exists():
        return None
    staged = msgspec.json.decode(file.read_bytes(), type=_Staged)
    return staged if staged.audit in audits(store.log) else None


def _replace_blobs(store: Store, names: list[str]) -> None:
    for number, name in enumerate(names):
        if (staged := _stage(store) / str(number)).exists():
            target = store.folder("blobs") / name
            staged.replace(make_private_folder(target.parent) / target.name)
            sync(target.parent)


def _stage(store: Store) -> Path:
    return store.folder("log") / "purging"
