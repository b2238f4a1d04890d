"""Carry a plan out, so that a kill leaves all of it or none.

The amended lines and blobs, which hold no secret, are first staged beside the log. The audit event
then commits the purge. Every later step can be repeated from what is staged.
"""

import gzip
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from io import BufferedIOBase
from pathlib import Path

import msgspec
from msgspec import Struct

from memory_pipeline.config.locations import all_projects, home_owner, is_cache
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import CheckFailedError, ServiceError, disk_faults
from memory_pipeline.domain.lessons import SUMMARY
from memory_pipeline.log import LogEntry
from memory_pipeline.log.blobs import pack_blobs, read_blobs
from memory_pipeline.log.file_log import amend_log
from memory_pipeline.memory.admin.streams import CAPTURE, LEARN, stream
from memory_pipeline.memory.lessons.summaries import OTHER_TOOLS, refresh_summaries
from memory_pipeline.memory.purge.plan import PurgePlan
from memory_pipeline.memory.purge.secret import Secret
from memory_pipeline.memory.purge.tombstones import purge_events
from memory_pipeline.memory.store import Store
from memory_pipeline.system.files import (
    locked,
    make_private_folder,
    sync,
    sync_folders,
    write_atomically,
)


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
    from memory_pipeline.memory.admin.rebuild import ParityError, rebuild
    from memory_pipeline.memory.admin.snapshots import clear_workspaces

    clear_workspaces(store, wait=True)  # A snapshot that is under way may be of the old lines.
    if not (report := rebuild(store, dry_run=False, verify_parity=False)).swapped:
        raise ParityError(report)
    snapshot = store.snapshot()
    for table in {*snapshot.folder.glob("vectors-*")} - {snapshot.vectors(store.embedder.name)}:
        table.unlink()


def refresh_pages(store: Store) -> None:
    from memory_pipeline.memory.admin.vault import write_vault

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
    from memory_pipeline.memory.lessons.skill_md_export import compile_skills, materialize

    with ExitStack() as opened:
        readable = [
            opened.enter_context(closing(Store(store.home, name, store.settings, store.embedder)))
            for name in dict.fromkeys([project, GLOBAL])
        ]
        if (folder := readable[0].folder("materialized")).exists():
            materialize(compile_skills(readable), folder, project)


AREAS = "log", "blobs", "index", "snapshots", "vault", "materialized"
"""The folders in which a purge changes a project's files."""

_STAGED = "staged.json"


class _Staged(Struct):
    audit: e.Purged
    lines: dict[str, list[LogEntry]]
    blobs: list[str]
    """Below the project's blobs, the file that each numbered one replaces."""


def purge_lock(store: Store) -> AbstractContextManager[None]:
    """The sole right to purge a project. It is taken before any other lock."""
    return locked(store.folder("log") / "purge.lock")


def commit(store: Store, plan: PurgePlan) -> None:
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
    return staged if staged.audit in purge_events(store.log) else None


def _replace_blobs(store: Store, names: list[str]) -> None:
    for number, name in enumerate(names):
        if (staged := _stage(store) / str(number)).exists():
            target = store.folder("blobs") / name
            staged.replace(make_private_folder(target.parent) / target.name)
            sync(target.parent)


def _stage(store: Store) -> Path:
    return store.folder("log") / "purging"


_COPIES = {"blobs": ["trees/*", "imported/*", "**/.*.tmp"], "log": ["**/torn-*", "**/.*.tmp"]}
_DERIVED = {"index": ["*.json", ".*.tmp"], "vault": ["**/.*.tmp"]}
_JOURNALS = "*.log", "*.log.*", "prefect/*.log", "spool/*.json", "spool/.*.tmp"
_BLOCK, _OVERLAP = 16 << 20, 1 << 20
_ROWS = 2000


def delete_copies(store: Store, secret: Secret) -> None:
    """Nothing depends on these files."""
    for area, patterns in (_COPIES | _DERIVED).items():
        for file in _holding(_matching(store.folder(area), patterns), secret):
            file.unlink(missing_ok=True)


def overwrite_log_files(home: Path, secret: Secret) -> None:
    """In place, since a running process may be appending to them."""
    for path in _holding(_matching(home, _JOURNALS), secret):
        with suppress(FileNotFoundError), open(path, "r+b") as file:
            content = secret.starred(file.read())
            file.seek(0)
            file.write(content)


def files_with_secret(folders: Iterable[Path], secret: Secret) -> list[Path]:
    """In their bytes, or in their names below the folder."""
    found: set[Path] = set()
    for folder in folders:
        files = [Path(top, name) for top, _, names in os.walk(folder) for name in names]
        found.update(_holding(files, secret))
        found.update(file for file in files if secret.is_in(bytes(file.relative_to(folder))))
    return sorted(found)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


def _holding(files: Iterable[Path], secret: Secret) -> Iterator[Path]:
    for path in files if secret.texts else ():
        with suppress(FileNotFoundError):
            if path.is_file() and any(map(secret.is_in, _contents(path))):
                yield path


def _contents(path: Path) -> Iterator[bytes]:
    """A file's bytes and, as far as it can be unpacked, what is compressed in them."""
    with open(path, "rb") as file:
        yield from _blocks(file)
    if path.suffix == ".gz":
        with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(path) as packed:
            yield from _blocks(packed)
    elif path.suffix == ".parquet":
        yield from _columns(path)


def _blocks(file: BufferedIOBase) -> Iterator[bytes]:
    block = b""
    while more := file.read(_BLOCK):
        yield (block := block[-_OVERLAP:] + more)


def _columns(path: Path) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException, OSError), pq.ParquetFile(path) as table:
        for batch in table.iter_batches(_ROWS):
            buffers = (buffer for column in batch.columns for buffer in column.buffers())
            yield from (buffer.to_pybytes() for buffer in buffers if buffer)
