"""One project's records and lessons, a page at a time, with no question asked."""

from collections.abc import Sequence
from typing import NamedTuple

from memory_pipeline.domain.lessons import LESSON, Kind
from memory_pipeline.domain.records import Level
from memory_pipeline.index import Filter
from memory_pipeline.index.sqlite.pagination import Listing, PageCursor, Paginator
from memory_pipeline.memory.curation import resolve, show_record
from memory_pipeline.memory.lessons.lookup import as_match
from memory_pipeline.memory.lessons.reader import Known
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.lessons.signing import reading_lessons
from memory_pipeline.memory.snippets import snippet
from memory_pipeline.memory.store import Store


class ListedRecord(NamedTuple):
    id: str
    title: str
    source: str
    level: Level | None
    tags: list[str]
    snippet: str
    state: str


class LessonRow(NamedTuple):
    lesson: Match
    state: str


def live_records(store: Store, only: Filter, cursor: PageCursor) -> Listing[ListedRecord]:
    """Newest first. A text that occurs in several places is listed for each."""

    def listed(row: tuple[str, str, int]) -> ListedRecord:
        id, key, line = row
        stored = index.catalog.record(id)
        assert stored
        place = next(
            one for one in stored.occurrences if (one.document, one.lines[0]) == (key, line)
        )
        name = key.removeprefix(LESSON) if key.startswith(LESSON) else id
        opening = snippet(stored.text, place.title, ())[0]
        labels = (place.title, place.source, place.level, [*place.tags])
        return ListedRecord(name, *labels, opening, "live")

    with store.reading() as index:
        return Paginator(index.database).occurrences(only, cursor).map(listed)


def hidden_records(store: Store, cursor: PageCursor) -> Listing[ListedRecord]:
    def listed(id: str) -> ListedRecord:
        one = show_record(resolve([store.embedded()], id))
        opening = snippet(one.text, one.title, ())[0]
        return ListedRecord(id, one.title, one.source, one.level, one.tags, opening, one.state)

    with store.reading() as index:
        ids = Paginator(index.database).hidden_records(cursor)
    return ids.map(listed)


def lessons(
    store: Store, tool: str, kinds: Sequence[Kind], cursor: PageCursor, *, live: bool
) -> Listing[LessonRow]:
    def listed(id: str) -> LessonRow:
        found = index.lessons.get(id)
        assert found
        state = index.catalog.hidden(id) or ("stale" if found.standing.is_stale else "live")
        return LessonRow(as_match(Known(store.project, found)), state)

    with reading_lessons(store) as index:
        return Paginator(index.database).lessons(tool, kinds, cursor, live=live).map(listed)


def tools(store: Store) -> list[str]:
    with store.reading() as index:
        return Paginator(index.database).tools()
