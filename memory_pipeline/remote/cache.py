"""A client's own store of a project: the team's lessons, and what it has yet to send.

It is an ordinary log and index, so hooks and capture work on it as they do without a server.
"""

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
from memory_pipeline.memory.operations.lessons import LessonChange, LessonFeed, SentLesson
from memory_pipeline.memory.store import Store
from memory_pipeline.system.files import write_atomically
from memory_pipeline.system.text import stored_path

_HIDING: dict[Hidden | None, Callable[[str], e.Event]] = {
    None: e.RecordRestored,
    "forgotten": e.RecordForgotten,
    "superseded": lambda id: e.RecordSuperseded(id, ""),
    "retired": e.LessonRetired,
    "purged": e.RecordForgotten,
}


class SyncState(Struct, frozen=True):
    """To lose this costs only time: sending and receiving twice add nothing."""

    sent: Position = START
    """In the cache's log."""
    received: Position = START
    """In the server's log."""
    refused: tuple[SentLesson, ...] = ()
    """From before `sent`. They are offered again, since the server may change its mind."""
    stalled: float = 0
    """When the server last took long to fail."""
    author: str = ""
    projects: tuple[str, ...] = ()


class ClientCache(Store):
    """Events that came from the server have no author. All others are for it."""

    def __init__(self, home: Path, project: str, settings: Settings) -> None:
        self._top = cache_folder(home, settings.url)
        embedded = replace(settings, postgres_url="", opensearch_url="")
        super().__init__(home, project, embedded, _NoModel())
        self._progress = self.folder("log") / "progress.json"
        self._take_name(self.progress())

    def folder(self, kind: str) -> Path:
        return self._top / kind / stored_path(self.project)

    def projects(self) -> list[str]:
        return list(self.progress().projects)

    def progress(self) -> SyncState:
        try:
            return msgspec.json.decode(self._progress.read_bytes(), type=SyncState)
        except (OSError, msgspec.DecodeError):
            return SyncState()

    def note(self, **news: object) -> None:
        if (known := self.progress()) != replace(known, **news):
            with disk_faults(), self.log.lock():
                progress = replace(self.progress(), **news)
                write_atomically(self._progress, msgspec.json.encode(progress), durable=False)
            self._take_name(progress)

    def unsent(self) -> tuple[list[LogEntry], Position]:
        """The events that were written here since the last were sent, and the end of the log."""
        with disk_faults():
            sent = START if self.is_empty() else self.progress().sent
            if self.log.peek() == sent:
                return [], sent
            head = self.log.head()
            return [one for one in self.log.read(sent, head) if e.author_of(one.data)], head

    def receive(self, feed: LessonFeed) -> None:
        if not (feed.lessons or feed.purged or feed.afresh or feed.rules is not None):
            self.note(received=feed.cursor)
            return
        nameless = self.used_by(self.caller._replace(name=""))
        with writing_lessons(nameless) as index:
            if feed.afresh:
                nameless.commit(index, [e.RulesSet({}), *self._withdrawals(index)])
            events: list[e.Event] = [] if feed.rules is None else [e.RulesSet(feed.rules)]
            events += (e.RecordForgotten(id) for id in feed.purged if _is_live(index, id))
            nameless.commit(index, events)
            nameless.commit(
                index, [event for one in feed.lessons for event in _updates(index, one)]
            )
            self.note(received=feed.cursor)

    def _withdrawals(self, index: Index) -> Iterator[e.Event]:
        """Of every lesson but those that wait to be sent. The feed restores what still holds."""
        unsent = (e.decode_event(one.type, one.data) for one in self.unsent()[0])
        waiting = {event.lesson.id for event in unsent if isinstance(event, e.LessonLearned)}
        waiting |= {one.lesson.id for one in self.progress().refused}
        ids = (one.lesson.id for one in index.lessons.live())
        return (e.RecordForgotten(id) for id in ids if id not in waiting)

    def _take_name(self, progress: SyncState) -> None:
        """A lesson that is learned here names its author as the server will."""
        self.caller = self.caller._replace(name=progress.author or self.caller.name)


def _is_live(index: Index, id: str) -> bool:
    return bool(index.lessons.get(id)) and not index.catalog.hidden(id)


def _updates(index: Index, theirs: LessonChange) -> Iterator[e.Event]:
    """What makes the cached lesson like the server's."""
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
        yield _HIDING["superseded"](lesson.id)
        yield _HIDING[theirs.hidden](lesson.id)
    elif theirs.hidden != index.catalog.hidden(lesson.id):
        yield _HIDING[theirs.hidden](lesson.id)


class _NoModel:
    name = "none"

    def window(self) -> NoReturn:
        raise ModelUnavailableError("A client loads no model.")

    def count_tokens(self, text: str) -> NoReturn:
        self.window()

    def embed(self, texts: Sequence[str]) -> NoReturn:
        self.window()
