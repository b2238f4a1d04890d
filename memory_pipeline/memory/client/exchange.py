"""Keep a client's caches and the server in step: send lessons and outcomes, then receive."""

import logging
from collections.abc import Sequence

from memory_pipeline.errors import AccessError, AuthenticationError, InputError
from memory_pipeline.log import START, Entry
from memory_pipeline.memory.client.cache import Cache
from memory_pipeline.memory.client.connection import BRIEF, Server
from memory_pipeline.memory.protocol import lessons as p
from memory_pipeline.progress import batched
from memory_pipeline.records import events as e
from memory_pipeline.records.lessons import Outcome

News = p.SentLesson | Outcome

_BATCH = 20
"""Few enough that the server answers briefly."""


def exchange(caches: Sequence[Cache], server: Server) -> None:
    """What a token may not write stays queued, for a token that may."""
    for cache in caches:
        try:
            _send(cache, server)
        except AuthenticationError:
            raise
        except AccessError:
            continue
    while _receive(caches, server):
        pass


def queued(cache: Cache) -> list[News]:
    return _news(cache.unsent()[0])


def _news(entries: Sequence[Entry]) -> list[News]:
    events = [e.decode_event(entry.type, entry.data) for entry in entries]
    replaced = {event.by: event.id for event in events if isinstance(event, e.RecordSuperseded)}
    news: list[News] = []
    for event in events:
        match event:
            case e.LessonLearned(lesson):
                news.append(p.SentLesson(lesson, replaced.get(lesson.id)))
            case e.OutcomeRecorded(outcome):
                news.append(outcome)
    return news


def _send(cache: Cache, server: Server) -> None:
    entries, head = cache.unsent()
    for batch in batched(_news(entries), _BATCH):
        _share(cache.project, batch, server)
    cache.note(sent=head)


def _share(project: str, news: Sequence[News], server: Server) -> None:
    """One that the server can never accept is kept here, and must not hold up the others."""
    lessons = [one for one in news if isinstance(one, p.SentLesson)]
    outcomes = [one for one in news if isinstance(one, Outcome)]
    try:
        server.call(p.Share(project, lessons, outcomes), p.Shared, wait=BRIEF)
    except InputError as error:
        if len(news) == 1:
            logging.getLogger("poimen").warning("A lesson stays on this machine. %s", error)
            return
        for one in news:
            _share(project, [one], server)


def _receive(caches: Sequence[Cache], server: Server) -> bool:
    """Whether there is more."""
    cursors = {cache.project: cache.progress().received for cache in caches}
    changes = server.call(p.GetChanges(caches[0].project, {**cursors}), p.Changes, wait=BRIEF)
    for cache in caches:
        unreadable = p.Feed(afresh=cursors[cache.project] != START)
        cache.receive(changes.feeds.get(cache.project, unreadable))
        cache.note(author=changes.caller, projects=tuple(changes.projects))
    return any(feed.more for feed in changes.feeds.values())
