"""The files that hooks write: a queue of agents' actions, and flags for each conversation."""

import json
import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from memory_pipeline.system.files import locked, make_private_folder, write_atomically
from memory_pipeline.system.text import clean, stored_path

_SYNC_INTERVAL_SECONDS = 60
_MAX_WAITING = 1000

_FLAG_LIFETIME_SECONDS = 7 * 24 * 60 * 60


class Edit(NamedTuple):
    """The text of a file, or of part of it, before and after an edit. `None` means no file."""

    path: str
    old: str | None
    new: str | None


class Action(NamedTuple):
    """A command that an agent ran, or a set of edits that it made."""

    actor: str
    """The conversation and sub-agent. One actor's actions never count as another's fix."""
    cwd: str
    time: float
    id: str = ""
    command: str = ""
    exit: int = 0
    output: str = ""
    edits: tuple[Edit, ...] = ()


class ShownFixes(NamedTuple):
    """Alternative fixes shown for the same errors, best first, as (project, lesson id) pairs."""

    keys: tuple[str, ...]
    lessons: tuple[tuple[str, str], ...]


class SpoolItem(NamedTuple):
    """A queued action, with its project and the fixes that the hook showed for it."""

    project: str
    action: Action
    shown: tuple[ShownFixes, ...] = ()
    occasion: Literal["tool", "brief", "hold"] = "tool"
    """When the fixes were shown. The action has been carried out only for `tool`."""


class Spool:
    """The queue of actions waiting to be learned from: one file each, named by its time."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "spool"
        self._held, self._exchanges = self._folder / "held", self._folder / "to-exchange"
        self.lock = self._folder / "lock"

    def add(self, item: SpoolItem) -> None:
        for oldest in self.waiting()[:-_MAX_WAITING]:  # A broken store fills the queue.
            oldest.unlink(missing_ok=True)
        name = f"{time.time_ns():020d}-{os.getpid()}.json"
        write_atomically(self._folder / name, json.dumps(item).encode(), durable=False)

    def waiting(self) -> list[Path]:
        """Return the files of all queued actions, oldest first."""
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        items = (name for name in names if re.fullmatch(r"\d+-\d+\.json", name))
        return [self._folder / name for name in sorted(items)]

    def untried(self) -> list[Path]:
        """Return the queued items that are newer than the last one blocked by a store error."""
        if not (waiting := self.waiting()):
            return []
        held = self._held.read_text("ascii", "ignore") if self._held.exists() else ""
        return [file for file in waiting if file.name > held]

    def mark_blocked(self, files: Collection[Path]) -> None:
        """Mark items as blocked by a store error, so that they wait until a new item arrives."""
        if files:
            write_atomically(self._held, max(files).name.encode(), durable=False)

    def seconds_waited(self) -> float:
        """Return the age in seconds of the oldest item that has not been tried."""
        ages = (time.time() - int(file.name.partition("-")[0]) / 1e9 for file in self.untried())
        return max(ages, default=0)

    def is_being_consumed(self) -> bool:
        """Return whether a process holds the lock for consuming the queue."""
        try:
            with locked(self.lock, wait=False):
                return False
        except BlockingIOError:
            return True

    def request_sync(self, project: str) -> None:
        """Request a sync of a project's lessons with the team server, at most once a minute."""
        asked = self._folder / "exchanged" / stored_path(project)
        if asked.exists() and 0 <= time.time() - asked.stat().st_mtime < _SYNC_INTERVAL_SECONDS:
            return
        with suppress(OSError):  # An unwritable cache could not store a sync anyway.
            for folder in (asked.parent, self._exchanges):
                (make_private_folder(folder) / asked.name).touch(0o600)

    def sync_requests(self) -> list[Path]:
        """Return the files that stand for pending sync requests."""
        return list(self._exchanges.glob("*"))

    def take_sync_requests(self) -> list[str]:
        """Return the projects with a pending sync request, and clear the requests."""
        for mark in (marks := self.sync_requests()):
            mark.unlink(missing_ok=True)
        return [clean(mark.name) for mark in marks]


class ConversationFlags:
    """What hooks remember about each conversation, stored as empty files named by a hash."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "marks"

    def start_capturing(self, actor: str, *, with_looks: bool) -> None:
        """Start capturing an actor's actions after a failure. `with_looks` adds read-only ones."""
        # A read-only command can be a fix only after a command was refused.
        make_private_folder(self._folder)
        for looks in {False, with_looks}:
            self._path("attended", actor, looks).touch(0o600)

    def is_capturing(self, actor: str, *, with_looks: bool = False) -> bool:
        return self._path("attended", actor, with_looks).exists()

    def is_first_time(self, listener: str, message: str, *, if_unknown: bool = True) -> bool:
        """Mark a message as given, and return whether it is new to a conversation or actor."""
        try:
            make_private_folder(self._folder)
            self._path("told", listener, message).touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        except OSError:  # The flag cannot be written.
            return if_unknown
        return True

    def drop_expired(self) -> None:
        """Delete the flags that are over a week old."""
        for mark in self._folder.glob("*"):
            with suppress(OSError):
                if time.time() - mark.stat().st_mtime > _FLAG_LIFETIME_SECONDS:
                    mark.unlink()

    def _path(self, *parts: object) -> Path:
        return self._folder / sha256(ascii(parts).encode()).hexdigest()[:16]
