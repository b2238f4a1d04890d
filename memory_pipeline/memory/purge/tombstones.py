"""Keep what was purged from being stored again."""

from collections.abc import Iterator

from memory_pipeline.domain.events import LessonLearned, Purged, TextStored, decode_event
from memory_pipeline.domain.lessons import Lesson
from memory_pipeline.domain.records import Document
from memory_pipeline.index import Catalog
from memory_pipeline.log import EventLog


def less_purged(document: Document, catalog: Catalog) -> Document | None:
    """What may be stored of a document. A note that nothing is left of is none."""
    ids = [*document.record_ids(), *filter(None, [document.own_id()])]
    if not (purged := {id for id in ids if catalog.hidden(id) == "purged"}):
        return document
    rest = document.without(purged)
    return rest if document.path or (rest.chunks and document.own_id() not in purged) else None


def audits(log: EventLog) -> Iterator[Purged]:
    events = (decode_event(entry.type, entry.data) for entry in log.read(until=log.head()))
    return (event for event in events if isinstance(event, Purged))


def purged_parts(log: EventLog, id: str) -> list[str]:
    return [part for audit in audits(log) for part in audit.parts.get(id, ())]


def unaudited(log: EventLog) -> dict[str, int]:
    """The lines of a `learn` stream that no purge says it amended: their numbers, by digest."""
    lines = {}
    for entry in log.read(until=log.head()):
        if entry.amended:
            lines[entry.amended] = entry.seq
        if isinstance(event := decode_event(entry.type, entry.data), Purged):
            for digest in event.lines.get("learn", ()):
                lines.pop(digest, None)
    return lines


def unerased(log: EventLog) -> list[str]:
    """The ids whose text stands before their purge, as when a line came back from a backup."""
    stored, back = set[str](), set[str]()
    for entry in log.read(until=log.head()):
        match decode_event(entry.type, entry.data):
            case TextStored(id) | LessonLearned(Lesson(id)):
                stored.add(id)
            case Purged(ids):
                back |= stored.intersection(ids)
    return sorted(back)
