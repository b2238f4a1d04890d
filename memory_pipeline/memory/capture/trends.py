"""How often failures come back, and what memory did about them: a fold of the `capture` stream."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from memory_pipeline.domain import capture_events as c
from memory_pipeline.domain.errors import StoreError, disk_faults
from memory_pipeline.log import START, LogEntry, Position
from memory_pipeline.log.file_log import all_entries
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures import digest
from memory_pipeline.signatures.error_categories import is_about_own_code
from memory_pipeline.system.files import write_atomically

Kind = Literal["new", "repeated", "answered"]
"""A failure is answered if advice was shown for it. If not, it is new the first time it is seen."""
Count = Literal[Kind, "briefs", "warnings", "held", "worked", "failed"]

DAY = 24 * 60 * 60
_MAX_OPEN = 1000


class Recurring(Struct, array_like=True):
    """One signature, as it was last seen."""

    count: int
    keys: tuple[str, ...]
    run: str
    time: float
    summary: str
    command: str
    conversations: int
    recent: list[str]
    """The latest of those. Without an agent, a pass of the command ends one."""
    is_own_code: bool


class _Open(Struct, array_like=True):
    """A command's latest failure, which a fix may yet be shown for."""

    day: int
    kind: Kind
    first_run: str


class Trends(Struct):
    position: Position = START
    days: dict[int, dict[Count, int]] = {}
    """By the number of the day since 1970, in UTC."""
    signatures: dict[str, Recurring] = {}
    open: dict[str, _Open] = {}

    def apply(self, event: c.CaptureEvent) -> None:
        match event:
            case c.CommandRan(run) if run.verdict == "failed":
                self._failed(run)
            case c.CommandRan(run) if run.verdict == "passed":
                for pairing in (run.pairing, *run.covers, *(link.pairing for link in run.corrects)):
                    self.open.pop(pairing, None)
            case c.FixShown(pairing) if latest := self.open.get(pairing):
                self._count(latest.day, latest.kind, -1)
                latest.kind = "answered"
                self._count(latest.day, latest.kind)
            case c.BriefGiven(time, lessons):
                self._count(int(time // DAY), "briefs")
                self._count(int(time // DAY), "warnings", len(lessons))
            case c.CommandHeld(time):
                self._count(int(time // DAY), "held")
            case c.FixApplied(time, _, worked, was_credited):
                self._count(int(time // DAY), "worked" if worked else "failed")
                self._count(int(time // DAY), "worked", -was_credited)

    def total(self, name: Count) -> int:
        return sum(counts.get(name, 0) for counts in self.days.values())

    def _failed(self, run: c.CommandRun) -> None:
        seen = self.signatures.get(signature := digest(run.keys))
        before = self.open.pop(run.pairing, None)
        latest = _Open(
            int(run.time // DAY),
            "repeated" if seen else "new",
            before.first_run if before else run.id,
        )
        conversation = digest([run.actor.partition("/")[0] or latest.first_run])
        recent = seen.recent if seen else []
        self.signatures[signature] = Recurring(
            count=seen.count + 1 if seen else 1,
            keys=run.keys,
            run=run.id,
            time=run.time,
            summary=run.summary,
            command=run.command[:200],
            conversations=(seen.conversations if seen else 0) + (conversation not in recent),
            recent=[*(other for other in recent if other != conversation), conversation][-8:],
            is_own_code=is_about_own_code(run.summary, run.evidence),
        )
        self.open[run.pairing] = latest
        if len(self.open) > _MAX_OPEN:
            del self.open[next(iter(self.open))]
        self._count(latest.day, latest.kind)

    def _count(self, day: int, name: Count, change: int = 1) -> None:
        counts = self.days.setdefault(day, {})
        counts[name] = counts.get(name, 0) + change


def trends(store: Store) -> Trends:
    """The fold is kept beside the index, so that only what is new is read."""
    log, cache = Journal(store).log, store.folder("index") / "trends-2.json"

    def caught_up(folded: Trends, entries: Iterator[LogEntry]) -> Trends:
        before = folded.position
        for entry in entries:
            folded.apply(c.decode_capture(entry.type, entry.data))
            folded.position = entry.position
        if folded.position != before:
            write_atomically(cache, msgspec.json.encode(folded), durable=False)
        return folded

    with disk_faults():
        with suppress(FileNotFoundError, msgspec.DecodeError, StoreError):
            known = msgspec.json.decode(cache.read_bytes(), type=Trends)
            return caught_up(known, log.read(known.position))
        return caught_up(Trends(), all_entries(log))


def trends_since(store: Store, start: float) -> Trends:
    """Fold only what happened from a time on."""
    folded = Trends()
    with disk_faults():
        for event in _from(Journal(store).events(), start):
            folded.apply(event)
    return folded


def _from(events: Iterable[c.CaptureEvent], start: float) -> Iterator[c.CaptureEvent]:
    for event in events:
        timed = event.run if isinstance(event, c.CommandRan) else event
        if getattr(timed, "time", start) >= start:
            yield event
