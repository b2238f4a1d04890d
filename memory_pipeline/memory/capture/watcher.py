"""Watch one run from start to end: record it, learn from it, and recall a fix for it."""

from collections.abc import Sequence
from typing import NamedTuple

from memory_pipeline.memory.capture.offers import note_shown
from memory_pipeline.memory.capture.recording import Folder, Recording
from memory_pipeline.memory.capture.settling import resolve
from memory_pipeline.memory.facade import exchange_lessons
from memory_pipeline.memory.lessons.lookup import Found, lookup
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.cleaning import readable

_SHOWN = 3


class Seen(NamedTuple):
    id: str | None
    signature: str | None
    matches: list[Match]
    lessons: list[Match]
    degraded: list[str]


class Watcher:
    def __init__(
        self, stores: Sequence[Store], command: str, cwd: Folder = None, actor: str = ""
    ) -> None:
        self._stores = stores
        self._recording = Recording(stores, command, cwd, actor)
        self._recording.begin()

    def finish(self, exit: int, output: str) -> Seen:
        text = readable(output) if self._recording.needs_output(exit) else ""
        captured = self._recording.finish(exit, text)
        lessons = resolve(self._stores).lessons if captured.id else []
        # With capture off nothing is written, but what is known is still of use.
        has_failed = captured.signature or (exit and not captured.id)
        degraded = exchange_lessons(self._stores, only_news=not has_failed)
        local = [store.embedded() for store in self._stores]  # As a hook, it needs no database.
        exact = lookup(local, text).exact if has_failed else []
        best: dict[frozenset[str], Found] = {}
        for one in exact:
            best.setdefault(one.signed.keys(), one)
        shown = list(best.values())[:_SHOWN]
        if shown and captured.id:
            # The user may apply a rival that was not shown, and then the outcome is the rival's.
            causes = [one.signed.keys() for one in shown]
            note_shown(self._stores[0], [one for one in exact if one.signed.keys() in causes])
        return Seen(
            captured.id, captured.signature, [one.match for one in shown], lessons, degraded
        )
