"""Forget all that one author brought into a project."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.domain.lessons import LESSON, SUMMARY
from memory_pipeline.domain.records import KEPT_OUT, Document
from memory_pipeline.index import Catalog, Index
from memory_pipeline.log import LogEntry
from memory_pipeline.memory.lessons.summaries import refresh_summaries
from memory_pipeline.memory.purge.tombstones import purged_parts
from memory_pipeline.memory.results import (
    AuthorForgotten,
    Forgotten,
)
from memory_pipeline.memory.search.records import ResolvedId, record_state
from memory_pipeline.memory.store import Store


class Authorship:
    """Who wrote what, from the log. What forgetting an author has changed is nobody's writing."""

    def __init__(self, entries: Iterable[LogEntry]) -> None:
        self.first: dict[str, str] = {}
        """By id, who wrote it first. To learn a file after an edit claims only what is new."""
        self.swept: dict[str, str | None] = {}
        """By id, the author with all of whose records it was last forgotten."""
        self.versions: defaultdict[str, list[tuple[str, Document | None]]] = defaultdict(list)
        for entry in entries:
            self._apply(e.decode_event(entry.type, entry.data), e.author_of(entry.data))

    def authors(self) -> set[str]:
        versions = (one for some in self.versions.values() for one in some)
        return {*self.first.values(), *(author for author, document in versions if document)}

    def borrowings(self, author: str) -> Iterator[tuple[Document, Document | None]]:
        """The author's labels on others' texts: each such document, and what was there before."""
        for versions in self.versions.values():
            latest_author, latest = versions[-1]
            texts = latest.record_ids() if latest and latest_author == author else []
            if latest and any(self.first[id] != author for id in texts):
                others = (document for name, document in reversed(versions) if name != author)
                yield latest, next(others, None)

    def _apply(self, event: e.Event, author: str) -> None:
        match event:
            case e.DocumentLearned(document) if document.key.startswith((LESSON, SUMMARY)):
                pass  # A lesson is claimed by its own event, and a summary is nobody's.
            case e.DocumentLearned(document, None):
                self.versions[document.key].append((author, document))
                for id in document.record_ids():
                    self.first.setdefault(id, author)
            case e.DocumentRemoved(key, None):
                self.versions[key].append((author, None))
            case e.LessonLearned(lesson):
                self.first.setdefault(lesson.id, author)
            case e.RecordForgotten(id, all_of):
                self.swept[id] = all_of


def forget_author(store: Store, author: str, *, undo: bool) -> AuthorForgotten:
    """An undo brings back only what this took, and not what was forgotten on its own."""
    if store.is_empty():
        raise _unknown(store, author, set())
    with store.writing() as index:
        written, hidden = Authorship(store.log.read()), index.catalog.hidden
        if author not in (authors := written.authors()):
            raise _unknown(store, author, authors)
        ids = [id for id, name in written.first.items() if name == author]
        events: list[e.Event]
        if undo:
            ids = [id for id in ids if hidden(id) == "forgotten" and written.swept[id] == author]
            events = [e.RecordRestored(id) for id in ids]
        else:
            ids = [id for id in ids if not hidden(id)]
            events = [e.RecordForgotten(id, author) for id in ids]
        relabelled = list(_relabelling(written, author, index.catalog, undo=undo))
        store.commit(index, [*events, *relabelled])
        for tool in {one.lesson.tool for one in map(index.lessons.get, ids) if one}:
            refresh_summaries(store, index, tool)
    state = "restored" if undo else "forgotten"
    return AuthorForgotten(author, store.project, state, ids, len(relabelled))


def _relabelling(
    written: Authorship, author: str, catalog: Catalog, *, undo: bool
) -> Iterator[e.Event]:
    for theirs, before in written.borrowings(author):
        wanted = theirs if undo else before
        if catalog.document(theirs.key) != wanted:
            yield (
                e.DocumentLearned(wanted, author)
                if wanted
                else e.DocumentRemoved(theirs.key, author)
            )


def _unknown(store: Store, author: str, known: set[str]) -> InputError:
    hint = f" {suggestion(str(author), known)}" if known else ""
    return InputError(f"Project {store.project} has no records or lessons by {author!r}.{hint}")


def forget_record(target: ResolvedId, *, undo: bool) -> Forgotten:
    store = target.store
    with store.writing() as index:
        hidden = index.catalog.hidden
        events: list[e.Event] = []
        twins = _twins(index, target.id)
        if undo:
            parts = purged_parts(store.log, target.id) if hidden(target.id) == "purged" else []
            ids = dict.fromkeys([target.id, *target.records, *parts])
            ids |= {id: None for id in twins if hidden(id) == "forgotten"}
            events += [e.RecordRestored(id) for id in ids if hidden(id)]
        elif hidden(target.id) not in KEPT_OUT:
            events.append(e.RecordForgotten(target.id))
            events += [e.RecordForgotten(id) for id in twins if not hidden(id)]
        store.commit(index, events)
        if events and (found := index.lessons.get(target.id)):
            refresh_summaries(store, index, found.lesson.tool)
        state = record_state(target, index.catalog)
    return Forgotten(target.id, store.project, state, changed=bool(events))


def _twins(index: Index, id: str) -> list[str]:
    """Return the other observed lessons whose grading gives the same advice for the same error."""
    if not ((own := index.lessons.get(id)) and own.is_advice and own.lesson.is_observed):
        return []
    return [
        rival.lesson.id
        for rival in index.lessons.with_cause_keys(sorted(own.keys()), hidden=True)
        if rival.lesson.is_observed and rival.lesson.id != id
        if (rival.keys(), rival.grading.fix) == (own.keys(), own.grading.fix)
    ]
