"""Keep a client's caches and the server in step: send lessons and outcomes, then receive."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import AccessError, AuthenticationError, InputError, ServiceError
from memory_pipeline.domain.lessons import Outcome, Sighting
from memory_pipeline.log import START, LogEntry
from memory_pipeline.memory.operations import lessons as p
from memory_pipeline.remote.cache import ClientCache
from memory_pipeline.remote.connection import SHORT_TIMEOUT, ServerConnection
from memory_pipeline.system.progress import batched

News = p.SentLesson | Outcome | Sighting

_BATCH = 20
"""Few enough that the server answers briefly."""
_LONG_SECONDS, _LEFT_ALONE_SECONDS = 2, 20


def exchange(caches: Sequence[ClientCache], server: ServerConnection, *, patient: bool) -> None:
    """Unless `patient`, a server that has just kept us waiting is left alone for a while."""
    own, started = caches[0], time.time()
    if not patient and 0 <= started - own.progress().stalled < _LEFT_ALONE_SECONDS:
        raise ServiceError(f"The server {server.url} did not answer a moment ago.")
    try:
        for cache in caches:
            _send(cache, server)
        while _receive(caches, server):
            pass
    except ServiceError:
        if time.time() - started > _LONG_SECONDS:
            own.note(stalled=time.time())
        raise
    own.note(stalled=0)


def pending_updates(cache: ClientCache) -> list[News]:
    return [*cache.progress().refused, *_news(cache.unsent()[0])]


def _news(entries: Sequence[LogEntry]) -> list[News]:
    events = [e.decode_event(entry.type, entry.data) for entry in entries]
    replaced = {event.by: event.id for event in events if isinstance(event, e.RecordSuperseded)}
    news: list[News] = []
    for event in events:
        match event:
            case e.LessonLearned(lesson):
                news.append(p.SentLesson(replace(lesson, checkout=""), replaced.get(lesson.id)))
            case e.OutcomeRecorded(evidence) | e.MistakeSighted(evidence):
                news.append(evidence)
    return news


def _send(cache: ClientCache, server: ServerConnection) -> None:
    """Lessons wait for a token that may write. Outcomes alone are not worth that."""
    entries, head = cache.unsent()
    news, refused = [*cache.progress().refused, *_news(entries)], []
    try:
        for batch in batched(news, _BATCH):
            refused += _share(cache.project, batch, server)
    except AuthenticationError:
        raise
    except AccessError:
        if any(isinstance(one, p.SentLesson) for one in news):
            return
    cache.note(sent=head, refused=tuple(refused))


def _share(project: str, news: Sequence[News], server: ServerConnection) -> list[p.SentLesson]:
    """Returns the lessons that the server does not accept, which must not hold up the others."""
    lessons = [one for one in news if isinstance(one, p.SentLesson)]
    outcomes = [one for one in news if isinstance(one, Outcome)]
    sightings = [one for one in news if isinstance(one, Sighting)]
    try:
        server.call(p.Share(project, lessons, outcomes, sightings), p.Shared, wait=SHORT_TIMEOUT)
    except InputError:
        if len(news) == 1:
            return lessons
        return [lesson for one in news for lesson in _share(project, [one], server)]
    return []


def _receive(caches: Sequence[ClientCache], server: ServerConnection) -> bool:
    """Whether there is more."""
    cursors = {cache.project: cache.progress().received for cache in caches}
    changes = server.call(
        p.GetChanges(caches[0].project, {**cursors}), p.Changes, wait=SHORT_TIMEOUT
    )
    for cache in caches:
        unreadable = p.LessonFeed(afresh=cursors[cache.project] != START)
        cache.receive(changes.feeds.get(cache.project, unreadable))
        cache.note(author=changes.caller, projects=tuple(changes.projects))
    return any(feed.more for feed in changes.feeds.values())
