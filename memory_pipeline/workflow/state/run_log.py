"""A run in the home: its stream, its blobs, and the lock of its one owner."""

import calendar
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

from msgspec import Struct

from memory_pipeline.config.locations import all_projects
from memory_pipeline.domain.codec import Codec
from memory_pipeline.domain.errors import (
    InputError,
    StoreError,
    UnknownIdError,
    disk_faults,
    first_line,
)
from memory_pipeline.log import START, LogEntry
from memory_pipeline.log.blobs import FileBlobs
from memory_pipeline.log.file_log import FileLog
from memory_pipeline.log.segments import LATEST
from memory_pipeline.memory.admin.streams import RUN_KINDS
from memory_pipeline.redaction import redact
from memory_pipeline.skills.provenance import TokenMarks
from memory_pipeline.system.files import locked, sync
from memory_pipeline.system.text import stored_path
from memory_pipeline.workflow.state.events import Event, RunRewound
from memory_pipeline.workflow.state.run_state import RunState, fold

CODEC: Codec[Event] = Codec(Event)
RUNS, PLANS, SKILL_RUNS = KINDS = RUN_KINDS

_STAMP = "%Y%m%d-%H%M%S"
_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


class Run:
    """May be shared between threads. Other processes may append to its log, to pause or cancel."""

    state: RunState

    def __init__(self, home: Path, project: str, name: str, kind: str = RUNS) -> None:
        if "/" in name or name == "..":  # An imported log can say anything.
            raise UnknownIdError(f"There is no run {name!r:.80}.")
        self.home, self.project, self.name, self.kind = home, project, name, kind
        self.branch = f"poimen/{name}"
        self.log = FileLog(self.folder("log"))
        self._owner_lock = self.log.folder / "owner"
        self.blobs = RunBlobs(self.folder("blobs"))
        self.listeners: list[Callable[[Event], object]] = []
        self.position = START
        self._lock, self._is_broken = threading.RLock(), False

    @classmethod
    def new(cls, home: Path, project: str, kind: str = RUNS) -> "Run":
        """It is stored with its first event. Names sort by time, to the millisecond."""
        now = time.time()
        stamp = time.strftime(_STAMP, time.gmtime(now))
        return cls(
            home, project, f"{stamp}-{int(now % 1 * 4096):03x}{os.urandom(2).hex()[:3]}", kind
        )

    def folder(self, area: str) -> Path:
        return self.home / area / stored_path(self.project) / self.kind / self.name

    def repository(self) -> Path:
        """Return the repository that it works on. That of an uploaded run could be anybody's."""
        if TokenMarks(self.home, self.project, "runs").get(f"{self.kind}/{self.name}"):
            raise InputError(
                f"The run {self.name} was uploaded with a token, and can only be read."
            )
        return Path(self.state.started.repository)

    def events(self) -> list[Event]:
        with disk_faults():
            return [CODEC.decode(entry) for entry in self.log.read()]

    def refresh(self) -> "Run":
        with self._lock, disk_faults():
            if self.log.peek() != self.position and (entries := list(self.log.read(self.position))):
                try:
                    self._fold([CODEC.decode(entry) for entry in entries])
                except (LookupError, AttributeError, TypeError, ValueError) as error:
                    raise StoreError(
                        f"The events in {self.log.folder} do not fit together. "
                        "Restore them from a backup."
                    ) from error
                self.position = entries[-1].position
        return self

    @contextmanager
    def reading(self) -> Iterator[RunState]:
        """The state, which no other thread changes within the block."""
        with self._lock:
            yield self.state

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Within the block the state is the latest, and only `record` changes it."""
        with self._lock, disk_faults(), self.log.lock():
            self.refresh()
            yield

    def record(self, *events: Event) -> None:
        """All or nothing. The fold sees them first, so that what it would refuse is not stored."""
        with self.writing():
            if self._is_broken:
                raise StoreError(f"An earlier write to the log of {self.name} failed.")
            self._is_broken = True
            encoded = [CODEC.encode(event) for event in events]
            self._fold(events)
            self.position = self.log.append(encoded)[-1].position
            self._is_broken = False
        for listener in self.listeners:
            for event in events:
                listener(event)

    def inherit(self, entries: Sequence[LogEntry], *events: Event) -> None:
        """Begin with copies of another run's events, with the same numbers and batches."""
        with disk_faults():
            draft = FileLog(self.log.folder / "draft", segment_bytes=sys.maxsize)
            batch = []
            for entry in entries:
                batch.append((entry.type, entry.data))
                if not entry.left:
                    draft.append(batch)
                    batch = []
            draft.append([CODEC.encode(event) for event in events])
            (draft.folder / LATEST).rename(self.log.folder / LATEST)
            sync(self.log.folder)
            shutil.rmtree(draft.folder)
        self.refresh()

    @contextmanager
    def owned(self, patience: float = 1) -> Iterator[None]:
        """Some patience is needed, since to ask who owns a run takes the lock for a moment."""
        with ExitStack() as stack:
            end = time.monotonic() + patience
            while not try_lock(stack, self._owner_lock):
                if time.monotonic() > end:
                    raise InputError(f"The run {self.name} is being run by another process.")
                time.sleep(0.05)
            self.refresh()
            yield

    def is_exact(self) -> bool:
        """A purge or an export says otherwise by amending the first line."""
        with disk_faults():
            return not any(entry.amended for entry in islice(self.log.read(), 1))

    def require_exact(self) -> None:
        if not self.is_exact():
            raise InputError(
                f"The run {self.name} was purged or imported, so its record is no longer exact. "
                "It can be read, accepted and cancelled. To go on, start a new run."
            )

    def is_owned(self) -> bool:
        with ExitStack() as stack:
            return not try_lock(stack, self._owner_lock, shared=True)

    def _fold(self, events: Sequence[Event]) -> None:
        if self.position == START or any(isinstance(event, RunRewound) for event in events):
            before = self.log.read(START, self.position)
            self.state = fold([*map(CODEC.decode, before), *events])
        else:
            for event in events:
                self.state.apply(event)


class RunBlobs:
    """A run writes in its own folder, and a fork reads in its parent's too."""

    def __init__(self, folder: Path) -> None:
        self._run, self._all = folder.name, FileBlobs(folder.parent)

    def put(self, name: str, content: bytes | IO[bytes]) -> str:
        return self._all.put(f"{self._run}/{name}", content)

    def open(self, reference: str) -> AbstractContextManager[IO[bytes]]:
        return self._all.open(reference)

    def text(self, reference: str) -> str:
        with self.open(reference) as file:
            return file.read().decode(errors="replace")


def all_runs(home: Path, project: str, kind: str = RUNS) -> list[Run]:
    """Newest first, and not yet read. One that was killed before its first event is none."""
    runs = [Run(home, project, name, kind) for name in _names(home, project, kind)]
    return list(filter(_has_begun, runs))


def find_run(
    home: Path, project: str, name: str, kind: str = RUNS, *, anywhere: bool = True
) -> Run:
    """By its name or its branch, in this project or else in any. The end of a name will do."""
    wanted = name.removeprefix("poimen/")
    for one in (project, *(all_projects(home) if anywhere else ())):
        names = _names(home, one, kind)
        fitting = [each for each in names if len(wanted) >= 4 and each.endswith(wanted)]
        if len(fitting) > 1:
            raise InputError(f"Several runs end in {name!r}. Give more of the name.")
        if fitting and (run := Run(home, one, fitting[0], kind).refresh()).position != START:
            return run
    listing = "poimen skills runs" if kind == SKILL_RUNS else "poimen runs"
    raise UnknownIdError(f"There is no run {name!r:.80}. `{listing}` lists them.")


def start_of(name: str) -> float:
    return calendar.timegm(time.strptime(name.rpartition("-")[0], _STAMP))


def stamp_of(home: Path, project: str, name: str) -> str:
    """Differs whenever a run's state may, and is had without reading its log."""
    runs = (Run(home, project, name, kind) for kind in KINDS if _NAME.fullmatch(name))
    with disk_faults():
        stored = (run for run in runs if run.log.folder.is_dir())
        return "".join(f"{(run.log.peek() or START).chain:.16}{run.is_owned():d}" for run in stored)


def try_lock(held: ExitStack, lock: Path, *, shared: bool = False) -> bool:
    """Take a lock until `held` is closed, unless somebody else has it."""
    with disk_faults(), suppress(BlockingIOError):
        held.enter_context(locked(lock, wait=False, shared=shared))
        return True
    return False


def _names(home: Path, project: str, kind: str) -> list[str]:
    """Newest first."""
    folder = home / "log" / stored_path(project) / kind
    with disk_faults():
        names = os.listdir(folder) if folder.is_dir() else []
    return sorted(filter(_is_name, names), reverse=True)


def _is_name(name: str) -> bool:
    with suppress(ValueError):
        return bool(_NAME.fullmatch(name) and start_of(name))
    return False


def _has_begun(run: Run) -> bool:
    try:
        head = run.log.peek()
        return head != START and bool(head or next(run.log.read(), None))
    except (StoreError, OSError):  # It is listed as damaged, and hides no other.
        return True


T = TypeVar("T")


class Damage(Struct, frozen=True):
    run: str
    reason: str


class DamagedRunError(StoreError):
    """What is stored of one run cannot be read, or makes no sense."""


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Report a failure to read within the block as damage to the run of that name.

    Stored data that is wrong can make a fold or a decoder raise any kind of error.
    """
    try:
        yield
    except (InputError, DamagedRunError):
        raise
    except Exception as error:
        cause = str(error)
        if not isinstance(error, StoreError):
            cause = f"{type(error).__name__}: {first_line(error):.200}. Restore it from a backup."
        raise DamagedRunError(f"The run {name} is damaged. {redact(cause).text}") from error


def read_or_damage(run: Run, read: Callable[[Run], T]) -> T | Damage:
    try:
        with reporting_damage(run.name):
            return read(run)
    except (InputError, DamagedRunError) as error:
        return Damage(run.name, str(error))


def read_each(runs: Iterable[Run], read: Callable[[Run], T], damaged: list[Damage]) -> Iterator[T]:
    """Yield what is read from each sound run, and add the others to `damaged`."""
    for run in runs:
        if isinstance(found := read_or_damage(run, read), Damage):
            damaged.append(found)
        else:
            yield found
