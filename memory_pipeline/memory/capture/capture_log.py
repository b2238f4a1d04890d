"""The `capture` event stream on disk, with its cached state, checkout snapshots and size limit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

import msgspec
from msgspec import Struct

from memory_pipeline.domain import capture_events as c
from memory_pipeline.domain.errors import StoreError, ambiguous_id_error, disk_faults
from memory_pipeline.log import START, Position
from memory_pipeline.log.file_log import FileLog, all_entries, archive_events
from memory_pipeline.memory.capture.checkout_snapshots import CheckoutSnapshot
from memory_pipeline.memory.capture.failure_fix_pairing import PairingState
from memory_pipeline.memory.store import Store
from memory_pipeline.system.files import write_atomically


class _Cache(Struct):
    position: Position
    watch: PairingState


class CaptureLog:
    """A project's captured commands. Events may use half of `cap` bytes, snapshots a quarter."""

    def __init__(self, store: Store) -> None:
        self.cap = store.settings.capture_megabytes << 20
        segment_bytes = min(self.cap // 16, 4 << 20)
        self.log = FileLog(store.folder("log") / "capture", segment_bytes=segment_bytes)
        self._cache = store.folder("index") / "capture-2.json"
        self._trees = store.folder("blobs") / "trees"

    def is_empty(self) -> bool:
        return self.log.peek() == START

    def read(self) -> PairingState:
        """Return the open failures and pending fixes in the stream, without waiting for writers."""
        with disk_faults():
            state = self._folded().watch
        state.expire(time.time())
        return state

    @contextmanager
    def writing(self) -> Iterator[PairingState]:
        """Lock the stream and yield its state, which the block may change only through `commit`."""
        with disk_faults(), self.log.lock():
            self.log.head()
            yield (state := self.read())
            cache = _Cache(self.log.head(), state)
            write_atomically(self._cache, msgspec.json.encode(cache), durable=False)
            self._drop_unused_trees(state)

    def commit(self, state: PairingState, *events: c.CaptureEvent) -> None:
        """Append events to the stream, and apply them to the state."""
        if not events:
            return
        self.log.append([(type(event).__name__, msgspec.json.encode(event)) for event in events])
        for event in events:
            state.apply(event)

    def is_full(self) -> bool:
        return self.log.size() > self.cap // 2

    def shrink(self) -> None:
        """Delete the oldest events, to bring the stream well under its size limit."""
        self.log.shrink_to(self.cap * 3 // 8)

    def events(self) -> Iterator[c.CaptureEvent]:
        """Yield every event of the stream, archived ones included."""
        return (c.decode_capture(entry.type, entry.data) for entry in all_entries(self.log))

    def archive(self, before: float) -> int:
        """Move the events from before a time to a compressed archive, and return their number."""
        with self.writing():
            return archive_events(self.log, before)

    def run(self, prefix: str) -> c.CommandRun | None:
        """Return the captured run whose id starts with `prefix`, or `None`. Raise if several do."""
        runs = (event.run for event in self.events() if isinstance(event, c.CommandRan))
        found = {run.id: run for run in runs if run.id.startswith(prefix)}
        if len(found) > 1:
            raise ambiguous_id_error(prefix, found)
        return next(iter(found.values()), None)

    def save_snapshot(self, snapshot: CheckoutSnapshot | None) -> str:
        """Store a checkout snapshot under its hash and return the hash, or "" for `None`."""
        if snapshot is None:
            return ""
        content = msgspec.json.encode(snapshot)
        name = sha256(content).hexdigest()[:32]
        if not (self._trees / name).exists():
            write_atomically(self._trees / name, content, durable=False)
        return name

    def load_snapshot(self, name: str) -> CheckoutSnapshot | None:
        """Return a stored checkout snapshot, or `None` if it is missing or damaged."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if name:
                return msgspec.json.decode((self._trees / name).read_bytes(), type=CheckoutSnapshot)
        return None

    def _folded(self) -> _Cache:
        with suppress(FileNotFoundError, msgspec.DecodeError, StoreError):
            cache = msgspec.json.decode(self._cache.read_bytes(), type=_Cache)
            return cache if cache.position == self.log.peek() else self._caught_up(cache)
        return self._caught_up(_Cache(self.log.start(), PairingState()))

    def _caught_up(self, cache: _Cache) -> _Cache:
        for entry in self.log.read(cache.position):
            cache.watch.apply(c.decode_capture(entry.type, entry.data))
            cache.position = entry.position
        return cache

    def _drop_unused_trees(self, state: PairingState) -> None:
        sizes = {file.name: file.stat().st_size for file in self._trees.glob("*")}
        room = self.cap // 4
        for episode in reversed(state.open.values()):
            if sizes.get(episode.last.tree, room + 1) <= room:
                room -= sizes.pop(episode.last.tree)
        for name in sizes:
            (self._trees / name).unlink()
