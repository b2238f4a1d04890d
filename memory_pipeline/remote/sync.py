"""Synchronize a client's caches with its server: send lessons and outcomes, then fetch changes."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import AccessError, AuthenticationError, InputError, ServiceError
from memory_pipeline.domain.lessons import Outcome, Sighting
from memory_pipeline.log import START, LogEntry
from memory_pipeline.memory.operations.payloads import LessonFeed, SentLesson
from memory_pipeline.memory.operations.team import GetLessonChanges, ShareLessons
from memory_pipeline.remote.cache import ClientCache
from memory_pipeline.remote.connection import SHORT_TIMEOUT, ServerConnection
from memory_pipeline.system.progress import batched

Update = SentLesson | Outcome | Sighting

_BATCH_SIZE = 20  # Small enough for the server to answer within the short timeout.
_SLOW_FAILURE_SECONDS = 2
_BACKOFF_SECONDS = 20  # How long the server is left alone after a slow failure.


def sync_caches(caches: Sequence[ClientCache], server: ServerConnection, *, force: bool) -> None:
    """Send the caches' pending updates, then fetch changes. `force` skips the back-off."""
    own, started = caches[0], time.time()
    if not force and 0 <= started - own.sync_state().stalled < _BACKOFF_SECONDS:
        raise ServiceError(f"The server {server.url} did not answer a moment ago.")
    try:
        for cache in caches:
            _send_pending(cache, server)
        while _fetch_changes(caches, server):
            pass
    except ServiceError:
        if time.time() - started > _SLOW_FAILURE_SECONDS:
            own.update_sync_state(stalled=time.time())
        raise
    own.update_sync_state(stalled=0)


def pending_updates(cache: ClientCache) -> list[Update]:
    """Return the lessons, fix outcomes and repeated mistakes that the server has yet to accept."""
    return [*cache.sync_state().refused, *_updates_in(cache.unsent()[0])]


def _updates_in(entries: Sequence[LogEntry]) -> list[Update]:
    events = [e.decode_event(entry.type, entry.data) for entry in entries]
    replaced = {event.by: event.id for event in events if isinstance(event, e.RecordSuperseded)}
    updates: list[Update] = []
    for event in events:
        match event:
            case e.LessonLearned(lesson):
                updates.append(SentLesson(replace(lesson, checkout=""), replaced.get(lesson.id)))
            case e.OutcomeRecorded(evidence) | e.MistakeSighted(evidence):
                updates.append(evidence)
    return updates


def _send_pending(cache: ClientCache, server: ServerConnection) -> None:
    entries, head = cache.unsent()
    updates, refused = [*cache.sync_state().refused, *_updates_in(entries)], []
    try:
        for batch in batched(updates, _BATCH_SIZE):
            refused += _send_batch(cache.project, batch, server)
    except AuthenticationError:
        raise
    except AccessError:  # Without the write scope, lessons wait, but outcomes alone are dropped.
        if any(isinstance(update, SentLesson) for update in updates):
            return
    cache.update_sync_state(sent=head, refused=tuple(refused))


def _send_batch(
    project: str, batch: Sequence[Update], server: ServerConnection
) -> list[SentLesson]:
    """Send updates, and return the lessons that the server refused."""
    lessons = [update for update in batch if isinstance(update, SentLesson)]
    outcomes = [update for update in batch if isinstance(update, Outcome)]
    sightings = [update for update in batch if isinstance(update, Sighting)]
    try:
        server.send(ShareLessons(project, lessons, outcomes, sightings), timeout=SHORT_TIMEOUT)
    except InputError:  # Retry them singly, so that a bad lesson blocks no others.
        if len(batch) == 1:
            return lessons
        return [lesson for update in batch for lesson in _send_batch(project, [update], server)]
    return []


def _fetch_changes(caches: Sequence[ClientCache], server: ServerConnection) -> bool:
    """Apply one page of the server's changes, and return whether more remain."""
    cursors = {cache.project: cache.sync_state().received for cache in caches}
    changes = server.send(GetLessonChanges(caches[0].project, {**cursors}), timeout=SHORT_TIMEOUT)
    for cache in caches:
        no_access = LessonFeed(afresh=cursors[cache.project] != START)
        cache.apply_feed(changes.feeds.get(cache.project, no_access))
        cache.update_sync_state(author=changes.caller, projects=tuple(changes.projects))
    return any(feed.more for feed in changes.feeds.values())
