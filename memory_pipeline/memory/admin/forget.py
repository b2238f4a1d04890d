"""`forget`: hide one record, or everything by one author, from search; and undo that."""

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
from memory_pipeline.memory.results import AuthorForgotten, Forgotten
from memory_pipeline.memory.search.records import ResolvedId, record_state
from memory_pipeline.memory.store import Store


def forget_record(target: ResolvedId, *, undo: bool) -> Forgotten:
    """Hide a record, or a lesson and its duplicates, from search. With `undo`, restore them."""
    store = target.store
    with store.writing() as index:
        hidden = index.catalog.hidden
        events: list[e.Event] = []
        twins = _duplicate_lessons(index, target.id)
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


def forget_author(store: Store, author: str, *, undo: bool) -> AuthorForgotten:
    """Hide every record and lesson that an author added, and revert that author's labels.

    `undo` restores only what this function hid, and not records that were forgotten one by one.
    """
    if store.is_empty():
        raise _unknown_author(store, author, set())
    with store.writing() as index:
        authorship, hidden = Authorship(store.log.read()), index.catalog.hidden
        if author not in (authors := authorship.authors()):
            raise _unknown_author(store, author, authors)
        ids = [id for id, name in authorship.first.items() if name == author]
        events: list[e.Event]
        if undo:
            forgotten = (id for id in ids if hidden(id) == "forgotten")
            ids = [id for id in forgotten if authorship.forgotten_with[id] == author]
            events = [e.RecordRestored(id) for id in ids]
        else:
            ids = [id for id in ids if not hidden(id)]
            events = [e.RecordForgotten(id, author) for id in ids]
        relabelled = list(_relabel_events(authorship, author, index.catalog, undo=undo))
        store.commit(index, [*events, *relabelled])
        lessons = filter(None, map(index.lessons.get, ids))
        refresh_summaries(store, index, *{found.lesson.tool for found in lessons})
    state = "restored" if undo else "forgotten"
    return AuthorForgotten(author, store.project, state, ids, len(relabelled))


class Authorship:
    """The author of each record, lesson and document version, read from the log.

    Changes that `forget_author` itself made are credited to nobody.
    """

    def __init__(self, entries: Iterable[LogEntry]) -> None:
        self.first: dict[str, str] = {}
        """The first author of each id. Whoever learns an edited file gets only its new records."""
        self.forgotten_with: dict[str, str | None] = {}
        """For each forgotten id, the author named to `forget_author`, or `None` if by `forget`."""
        self.versions: defaultdict[str, list[tuple[str, Document | None]]] = defaultdict(list)
        for entry in entries:
            author = e.author_of(entry.data)
            match e.decode_event(entry.type, entry.data):
                case e.DocumentLearned(document) if document.key.startswith((LESSON, SUMMARY)):
                    pass  # A lesson's author comes from `LessonLearned`, and a summary has none.
                case e.DocumentLearned(document, None):
                    self.versions[document.key].append((author, document))
                    for id in document.record_ids():
                        self.first.setdefault(id, author)
                case e.DocumentRemoved(key, None):
                    self.versions[key].append((author, None))
                case e.LessonLearned(lesson):
                    self.first.setdefault(lesson.id, author)
                case e.RecordForgotten(id, all_of):
                    self.forgotten_with[id] = all_of

    def authors(self) -> set[str]:
        versions = (version for history in self.versions.values() for version in history)
        return {*self.first.values(), *(author for author, document in versions if document)}

    def relabelled_by(self, author: str) -> Iterator[tuple[Document, Document | None]]:
        """Yield each document in which the author last labelled texts written by others.

        Each comes with its latest version by someone else, if there is one.
        """
        for versions in self.versions.values():
            latest_author, latest = versions[-1]
            texts = latest.record_ids() if latest and latest_author == author else []
            if latest and any(self.first[id] != author for id in texts):
                others = (document for name, document in reversed(versions) if name != author)
                yield latest, next(others, None)


def _relabel_events(
    authorship: Authorship, author: str, catalog: Catalog, *, undo: bool
) -> Iterator[e.Event]:
    """Yield events that revert (`undo`: reapply) the tags and level an author gave others' text."""
    for theirs, before in authorship.relabelled_by(author):
        wanted = theirs if undo else before
        if catalog.document(key := theirs.key) != wanted:
            yield e.DocumentLearned(wanted, author) if wanted else e.DocumentRemoved(key, author)


def _unknown_author(store: Store, author: str, known: set[str]) -> InputError:
    hint = f" {suggestion(str(author), known)}" if known else ""
    return InputError(f"Project {store.project} has no records or lessons by {author!r}.{hint}")


def _duplicate_lessons(index: Index, id: str) -> list[str]:
    """Return the other observed lessons that give the same advice for the same error."""
    if not ((own := index.lessons.get(id)) and own.is_advice and own.lesson.is_observed):
        return []
    return [
        rival.lesson.id
        for rival in index.lessons.with_cause_keys(sorted(own.keys()), hidden=True)
        if rival.lesson.is_observed and rival.lesson.id != id
        if (rival.keys(), rival.grading.fix) == (own.keys(), own.grading.fix)
    ]
