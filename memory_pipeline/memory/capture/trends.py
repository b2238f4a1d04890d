"""How often failures come back: a fold of the `capture` stream by day and by signature."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from memory_pipeline.errors import StoreError, disk_faults
from memory_pipeline.files import write_whole
from memory_pipeline.log import START, Entry, Position
from memory_pipeline.log.archive import every_entry
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.lessons.signing import reading_lessons
from memory_pipeline.memory.store import Store
from memory_pipeline.records import captures as c
from memory_pipeline.signatures import digest

Kind = Literal["new", "repeated", "answered"]
"""A failure is answered if a fix was shown for it. If not, it is new the first time it is seen."""

DAY = 24 * 60 * 60


class Recurring(Struct, array_like=True):
    """One signature, as it was last seen."""

    count: int
    keys: tuple[str, ...]
    run: str
    time: float
    summary: str
    command: str


class _Open(Struct, array_like=True):
    """A command's latest failure, which a fix may yet be shown for."""

    day: int
    kind: Kind
    offered: list[tuple[str, ...]]


class Trends(Struct):
    position: Position = START
    days: dict[int, dict[Kind, int]] = {}
    """By the number of the day since 1970, in UTC."""
    signatures: dict[str, Recurring] = {}
    open: dict[str, _Open] = {}

    def apply(self, event: c.CaptureEvent) -> None:
        match event:
            case c.CommandRan(run) if run.verdict == "failed":
                self._failed(run)
            case c.CommandRan(run) if run.verdict == "passed":
                self.open.pop(run.pairing, None)
            case c.FixShown(pairing, offer) if latest := self.open.get(pairing):
                self._count(latest, -1)
                latest.kind, latest.offered = "answered", [*latest.offered, offer.keys]
                self._count(latest, 1)

    def _failed(self, run: c.CommandRun) -> None:
        seen = self.signatures.get(signature := digest(run.keys))
        count = seen.count + 1 if seen else 1
        self.signatures[signature] = Recurring(
            count, run.keys, run.id, run.time, run.summary, run.command[:200]
        )
        # A fix is noted once for as long as its error stays, and is shown each time.
        before = self.open.get(run.pairing)
        offered = list(filter(run.shows, before.offered)) if before else []
        kind: Kind = "answered" if offered else "repeated" if seen else "new"
        self.open[run.pairing] = latest = _Open(int(run.time // DAY), kind, offered)
        self._count(latest, 1)

    def _count(self, failure: _Open, change: int) -> None:
        counts = self.days.setdefault(failure.day, {})
        counts[failure.kind] = counts.get(failure.kind, 0) + change


def trends(store: Store) -> Trends:
    """The fold is kept beside the index, so that only what is new is read."""
    log, cache = Journal(store).log, store.folder("index") / "trends-1.json"

    def caught_up(folded: Trends, entries: Iterator[Entry]) -> Trends:
        before = folded.position
        for entry in entries:
            folded.apply(c.decode_capture(entry.type, entry.data))
            folded.position = entry.position
        if folded.position != before:
            write_whole(cache, msgspec.json.encode(folded), durable=False)
        return folded

    with disk_faults():
        with suppress(FileNotFoundError, msgspec.DecodeError, StoreError):
            known = msgspec.json.decode(cache.read_bytes(), type=Trends)
            return caught_up(known, log.read(known.position))
        return caught_up(Trends(), every_entry(log))


def without_a_fix(stores: Sequence[Store], folded: Trends, limit: int) -> list[Recurring]:
    """The most frequent failures for which no store has a lesson in use."""
    ranked = sorted(folded.signatures.values(), key=lambda one: (-one.count, -one.time))
    with ExitStack() as opened:
        lessons = [opened.enter_context(reading_lessons(store)).lessons for store in stores]
        unfixed = (one for one in ranked if not any(some.within(one.keys) for some in lessons))
        return list(islice(unfixed, limit))
