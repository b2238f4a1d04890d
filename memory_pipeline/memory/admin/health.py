"""`verify` and `status`: is the store sound, and what does it hold?"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from memory_pipeline.config.locations import all_projects, hook_log
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import (
    DiskError,
    InputError,
    PoimenError,
    ServiceError,
    StoreError,
    disk_faults,
    suggestion,
)
from memory_pipeline.domain.records import LEVELS
from memory_pipeline.index import Filter, Index, LexicalSearchError
from memory_pipeline.log import START
from memory_pipeline.log.blobs import FileBlobs, blob_files, read_blobs
from memory_pipeline.memory.admin.parity import check_drift
from memory_pipeline.memory.admin.splits import split_warnings
from memory_pipeline.memory.admin.streams import (
    SKILLS,
    blob_folders,
    imported_files,
    run_names,
    stream,
)
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.ingest.roots import missing_roots
from memory_pipeline.memory.ingest.vectors import pending_warning, require_same_model
from memory_pipeline.memory.purge.pipeline import finish_purges
from memory_pipeline.memory.purge.tombstones import unaudited_lines, unerased_ids
from memory_pipeline.memory.results import Status, Verified
from memory_pipeline.memory.store import Store


def verify(stores: Sequence[Store]) -> Verified:
    """Check every line of each log and every blob and, where the log is sound, the index."""
    events, problems = 0, list[str]()
    warnings = [f"{split.path}: {split.reason}." for split in split_warnings(stores[0])]
    for store in stores:
        with _noting(problems):
            warnings += finish_purges(store)
            events += check_log(store)
            _check_index(store)
            warnings += [
                f"An unfinished write was set aside in {path}. Delete it if you miss nothing."
                for path in store.log.torn_writes()
            ]
        with _noting(problems):
            _check_other_streams(store)
        with _noting(problems):
            _check_blobs(store)
    return Verified(not problems, events, problems, warnings)


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    """So that one fault does not hide the next."""
    try:
        with disk_faults():
            yield
    except (StoreError, ServiceError) as error:
        problems += [] if str(error) in problems else [str(error)]


def check_log(store: Store) -> int:
    """How many events a project's memory has. Raises `StoreError` at any damage."""
    captured = sum(1 for _ in CaptureLog(store).events())
    if store.is_empty():
        return captured
    for seq in unaudited_lines(store.log).values():
        raise StoreError(
            f"Event {seq} in {store.log.folder} was amended, and by no purge. Restore the log "
            "from a backup, and purge again what was purged since."
        )
    if ids := unerased_ids(store.log):
        raise StoreError(
            f"The log in {store.log.folder} holds text that was purged, as after a restore. "
            f"Repeat that purge, or run `mem purge {' '.join(ids)} --project {store.project}`."
        )
    return captured + store.log.head().seq


def _check_index(store: Store) -> None:
    store.require_own_servers()
    try:
        if live := store.indexes.open_live():
            live.close()
    except DiskError:  # A full disk is no difference from the log, and a rebuild would not help.
        raise
    except StoreError:
        pass
    if not (drift := check_drift(store)).ok:
        raise StoreError(
            f"The index of project {store.project} differs from its log: "
            f"{drift.describe().rstrip('.')}. `mem rebuild --project {store.project}` makes "
            "a new index from the log as it is."
        )


def _check_other_streams(store: Store) -> None:
    """Those of Skills and of runs. Their hashes can be checked without knowing their events."""
    for name in (SKILLS, *run_names(store)):
        deque(stream(store, name).read(), maxlen=0)


def _check_blobs(store: Store) -> None:
    for kind, folder in blob_folders(store).items():
        read: set[str] = set()
        for file in blob_files(folder):
            with suppress(FileNotFoundError):  # It has just been archived.
                read.update(read_blobs(file, folder))
        for reference in sorted(set(_references(store, kind)) - read):
            with FileBlobs(folder).open(reference):
                pass  # It was written or archived meanwhile.
    deque(imported_files(store), maxlen=0)


def _references(store: Store, kind: str) -> Iterator[str]:
    """Yield the references to their own blobs that the runs of one kind have logged."""
    for name in run_names(store):
        if name.startswith(f"{kind}/"):
            run = re.escape(name.removeprefix(f"{kind}/"))
            reference = re.compile(rf'"({run}/[\w./-]+-[0-9a-f]{{8}})"')
            for entry in stream(store, name).read():
                yield from reference.findall(entry.data.decode())


def status(store: Store) -> Status:
    with disk_faults():
        lag = _lag(store)
    with store.answering() as index:
        model, pending = index.model(), index.size().pending
        degraded = [pending_warning(store, pending)] if pending else []
        try:
            require_same_model(store, index)
        except StoreError as error:
            degraded.append(str(error).replace("\n", " "))
        no_words = _word_search_fault(index)
        return Status(
            project=store.project,
            home=str(store.home),
            records=index.catalog.count_live_records(),
            events=index.position().seq,
            model=model[0] if model else store.embedder.name,
            dimension=model[1] if model else None,
            backend="postgres+opensearch" if store.settings.uses_servers() else "sqlite",
            index_lag=lag,
            pending=pending,
            projects=sorted({*store.projects(), *store.served_projects()}),
            hook_log=str(log) if (log := hook_log(store.home)).exists() else None,
            warnings=[*missing_roots(index.catalog), *split_warnings(store)],
            degraded=[*degraded, no_words] if no_words else degraded,
            is_lag_known=not no_words,
        )


def _word_search_fault(index: Index) -> str | None:
    try:
        index.finder.matching([], Filter(LEVELS), 1)
    except LexicalSearchError as error:
        return str(error)
    return None


def probe_services(settings: Settings) -> dict[str, str | None]:
    """Each server's fault, or `None` if it is well. Waits two seconds for an answer."""
    if not settings.uses_servers():
        return {}
    from concurrent.futures import ThreadPoolExecutor

    from memory_pipeline.index.servers.replica import connect_servers

    probes = {
        "postgres": lambda: connect_servers(settings).postgres.probe(),
        "opensearch": lambda: connect_servers(settings).opensearch.probe(),
    }
    with ThreadPoolExecutor(len(probes)) as threads:
        return dict(zip(probes, threads.map(_fault_of, probes.values()), strict=True))


def _fault_of(probe: Callable[[], None]) -> str | None:
    try:
        probe()
    except PoimenError as error:
        return str(error)
    return None


def _lag(store: Store) -> int:
    """How many events the index was behind. Asking for the rest of the status catches it up."""
    if store.is_empty():
        return 0
    head, applied = store.log.peek() or store.log.head(), START
    if replica := store.replica():
        applied = replica.position() or START
    elif live := _live_index(store):
        with closing(live):
            applied = live.position()
    return max(head.seq - applied.seq, 0)


def _live_index(store: Store) -> Index | None:
    try:
        return store.indexes.open_live()
    except DiskError:
        return store.indexes.open_read_only()


def require_visible(store: Store) -> None:
    """The same for a server's caller, unless a grant spells the name out: that is no typo."""
    known = {name for name in all_projects(store.home) if store.caller.may("read", name)}
    known.update(store.served_projects())
    if store.project not in (GLOBAL, *known, *store.caller.grants):
        hint = suggestion(store.project, {GLOBAL, *known})
        raise InputError(f"There is no project {store.project!r}. {hint}")
