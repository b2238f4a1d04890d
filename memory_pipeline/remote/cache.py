"""A client's offline cache of the team's lessons and its own unsent ones: an ordinary store."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.config.locations import cache_folder
from memory_pipeline.config.settings import Settings
from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import ModelUnavailableError, disk_faults
from memory_pipeline.domain.lesson_confidence import Standing
from memory_pipeline.domain.records import Hidden
from memory_pipeline.index import Index
from memory_pipeline.log import START, LogEntry, Position
from memory_pipeline.memory.lessons.index_access import writing_lessons
from memory_pipeline.memory.operations.payloads import LessonChange, LessonFeed, SentLesson
from memory_pipeline.memory.store import Store
from memory_pipeline.system.files import write_atomically
from memory_pipeline.system.text import stored_path

_VISIBILITY_EVENTS: dict[Hidden | None, Callable[[str], e.Event]] = {
    None: e.RecordRestored,
    "forgotten": e.RecordForgotten,
    "superseded": lambda id: e.RecordSuperseded(id, ""),
    "retired": e.LessonRetired,
    "purged": e.RecordForgotten,
}


class SyncState(Struct, frozen=True):
    """How far a cache has synchronized. Losing this is harmless, since syncing is idempotent."""

    sent: Position = START
    """The last position of the cache's log that was sent."""
    received: Position = START
    """The last position of the server's log that was received."""
    refused: tuple[SentLesson, ...] = ()
    """Lessons that the server refused. They are offered again, in case it later accepts them."""
    stalled: float = 0
    """When a request to the server last failed slowly."""
    author: str = ""
    projects: tuple[str, ...] = ()


class ClientCache(Store):
    """A client's store. Its own events have an author; those from the server have none."""

    def __init__(self, home: Path, project: str, settings: Settings) -> None:
        self._root = cache_folder(home, settings.url)
        embedded = replace(settings, postgres_url="", opensearch_url="")
        super().__init__(home, project, embedded, _NoModel())
        self._state_file = self.folder("log") / "progress.json"
        self._adopt_author(self.sync_state())

    def folder(self, kind: str) -> Path:
        return self._root / kind / stored_path(self.project)

    def projects(self) -> list[str]:
        return list(self.sync_state().projects)

    def sync_state(self) -> SyncState:
        try:
            return msgspec.json.decode(self._state_file.read_bytes(), type=SyncState)
        except (OSError, msgspec.DecodeError):
            return SyncState()

    def update_sync_state(self, **changes: object) -> None:
        if (known := self.sync_state()) != replace(known, **changes):
            with disk_faults(), self.log.lock():
                state = replace(self.sync_state(), **changes)
                write_atomically(self._state_file, msgspec.json.encode(state), durable=False)
            self._adopt_author(state)

    def unsent(self) -> tuple[list[LogEntry], Position]:
        """Return the client's own events that have not been sent, and the end of the log."""
        with disk_faults():
            sent = START if self.is_empty() else self.sync_state().sent
            if self.log.peek() == sent:
                return [], sent
            head = self.log.head()
            return [entry for entry in self.log.read(sent, head) if e.author_of(entry.data)], head

    def apply_feed(self, feed: LessonFeed) -> None:
        """Write the server's changes to the cache's log, and advance the cursor."""
        if not (feed.lessons or feed.purged or feed.afresh or feed.rules is not None):
            self.update_sync_state(received=feed.cursor)
            return
        anonymous = self.used_by(self.caller._replace(name=""))
        with writing_lessons(anonymous) as index:
            if feed.afresh:
                anonymous.commit(index, [e.RulesSet({}), *self._forget_all_but_pending(index)])
            events: list[e.Event] = [] if feed.rules is None else [e.RulesSet(feed.rules)]
            events += (e.RecordForgotten(id) for id in feed.purged if _is_live(index, id))
            anonymous.commit(index, events)
            events = [event for change in feed.lessons for event in _events_to_match(index, change)]
            anonymous.commit(index, events)
            self.update_sync_state(received=feed.cursor)

    def _forget_all_but_pending(self, index: Index) -> Iterator[e.Event]:
        """Yield events that forget all lessons but unsent ones. The server resends valid ones."""
        unsent = (e.decode_event(entry.type, entry.data) for entry in self.unsent()[0])
        waiting = {event.lesson.id for event in unsent if isinstance(event, e.LessonLearned)}
        waiting |= {sent.lesson.id for sent in self.sync_state().refused}
        ids = (stored.lesson.id for stored in index.lessons.live())
        return (e.RecordForgotten(id) for id in ids if id not in waiting)

    def _adopt_author(self, state: SyncState) -> None:
        """Attribute this client's events to the name that the server has for its token."""
        self.caller = self.caller._replace(name=state.author or self.caller.name)


def _is_live(index: Index, id: str) -> bool:
    return bool(index.lessons.get(id)) and not index.catalog.hidden(id)


def _events_to_match(index: Index, theirs: LessonChange) -> Iterator[e.Event]:
    """Yield the events that bring a cached lesson to the state that the server has."""
    lesson, outcomes = theirs.standing.lesson, theirs.standing.outcomes
    if index.catalog.hidden(lesson.id) == "purged":
        return
    ours = index.lessons.get(lesson.id)
    if ours is None:
        yield e.LessonLearned(lesson)
    known = ours.standing if ours else Standing(lesson)
    yield from (e.OutcomeRecorded(outcome) for outcome in outcomes if not known.has(outcome))
    yield from (e.MistakeSighted(seen) for seen in theirs.standing.sightings if not known.has(seen))
    if theirs.standing.was_replaced and not known.was_replaced:
        yield _VISIBILITY_EVENTS["superseded"](lesson.id)
        yield _VISIBILITY_EVENTS[theirs.hidden](lesson.id)
    elif theirs.hidden != index.catalog.hidden(lesson.id):
        yield _VISIBILITY_EVENTS[theirs.hidden](lesson.id)


class _NoModel:
    """The embedder of a client, which leaves all embedding to its server."""

    name = "none"

    def window(self) -> NoReturn:
        raise ModelUnavailableError("A client loads no model.")

    def count_tokens(self, text: str) -> NoReturn:
        self.window()

    def embed(self, texts: Sequence[str]) -> NoReturn:
        self.window()
