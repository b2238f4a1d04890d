"""Conflict resolution for imports: which events of another `learn` stream a project accepts.

An event keeps its digest, which identifies it in any log. If both sides changed the same thing, the
later change wins or, for a file with git versions on both sides, the newer version.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.codec import rewrite_texts
from memory_pipeline.domain.errors import InputError
from memory_pipeline.domain.file_versions import file_id
from memory_pipeline.domain.fold import Knowledge
from memory_pipeline.domain.lessons import Lesson
from memory_pipeline.domain.records import Document, Root, file_key, record_id
from memory_pipeline.log import LogEntry
from memory_pipeline.log.hash_chain import digest_of


def fold_checked(entries: Iterable[LogEntry]) -> Knowledge:
    """Return the state that an archive's events build. Raise `InputError` at a malformed event."""
    knowledge = Knowledge()
    for entry in entries:
        event = e.decode_event(entry.type, entry.data)
        is_sound = rewrite_texts(entry.data, lambda _, text: text.replace("\0", "")) == entry.data
        match event:
            case e.TextStored(id, text):
                is_sound &= record_id(text) == id
            case e.DocumentLearned(document):
                is_sound &= all(id in knowledge.texts for id in document.record_ids())
        if not is_sound:
            raise InputError(f"Event {entry.seq} of the archive is not one that Poimen wrote.")
        knowledge.apply(event)
    return knowledge


def digests_of(entries: Iterable[LogEntry]) -> set[str]:
    """Return the entries' digests, both original and amended."""
    return {digest for entry in entries for digest in (entry.digest, entry.amended) if digest}


class KnowledgeMerge:
    """A merge of another `learn` stream into the project's own."""

    def __init__(self, entries: Iterable[LogEntry], theirs: Knowledge, *, is_local: bool) -> None:
        """Read the project's entries. `is_local` means the other stream's paths are local too."""
        self.ours, self._theirs, self._is_local = Knowledge(), theirs, is_local
        self._known: set[str] = set()
        self._changed: dict[tuple[str, str], str] = {}
        for entry in entries:
            self.ours.apply(event := e.decode_event(entry.type, entry.data))
            self._known |= digests_of([entry])
            if subject := _subject(event):
                self._changed[subject] = max(entry.time, self._changed.get(subject, ""))
        self._versions = dict(self.ours.versions)
        self._purged, their_purged = _purged(self.ours), _purged(theirs)
        notes = (document.own_id() for document in self.ours.documents.values())
        held = {*self.ours.texts, *self.ours.lessons, *filter(None, notes)}
        self.unpurged = sorted(their_purged & held)
        """The ids that the other project purged and this one still holds, and will keep."""
        self._tombstones = their_purged.difference(self.unpurged, self._purged)

    def new_entries(self, entries: Iterable[LogEntry]) -> Iterator[LogEntry]:
        """Yield the other stream's entries that the project should append, adapted as needed."""
        for entry in (new for new in entries if self._known.isdisjoint(digests_of([new]))):
            theirs = e.decode_event(entry.type, entry.data)
            if self._is_outdated(theirs, entry.time) or not (event := self._adapted(theirs)):
                continue
            data = entry.data
            if event != theirs:
                _, data = e.encode_event(event, e.author_of(entry.data))
            if (digest := digest_of(entry.salt, data)) not in self._known:
                self.ours.apply(event)
                yield entry._replace(data=data, digest=digest, amended="")

    def _is_outdated(self, event: e.Event, time: str) -> bool:
        """Return whether the project has a later change to the same thing as an event."""
        kind, name = subject = _subject(event) or ("", "")
        file = file_id(file_key(name)) if kind == "document" else name
        ours, theirs = self._versions.get(file), self._theirs.versions.get(file)
        # Git versions take precedence over event times, because an old clone may be learned late.
        if kind in ("document", "version") and ours and theirs and ours.rank() != theirs.rank():
            return ours.rank() > theirs.rank()
        return self._changed.get(subject, "") > time

    def _adapted(self, event: e.Event) -> e.Event | None:
        """Return an event adapted to this project, or `None` if it does not apply."""
        ours, texts = self.ours, self.ours.texts
        match event:
            case e.TextStored(id) | e.LessonLearned(Lesson(id)):
                is_new = not (id in texts or id in ours.lessons or id in self._purged)
                return event if is_new else None
            case e.DocumentLearned(document):
                rest = document.without({id for id in document.record_ids() if id not in texts})
                is_purged = document.note_id() in self._purged
                is_gone = document.path is None and (is_purged or not rest.chunks)
                held = ours.documents.get(document.key)
                is_same = held and held.digest == document.digest  # A purge keeps the digest.
                return None if is_gone or is_same else replace(event, document=rest)
            case e.RootLearned(Root(key)) | e.RootRemoved(key) if self._is_own_root(key):
                return None
            case e.RootLearned(root) if not self._is_local:  # Never read its path locally.
                return e.RootLearned(replace(root, uploaded=True))
            case e.OutcomeRecorded(news) | e.MistakeSighted(news):
                known = ours.lessons.get(news.lesson)
                return event if known and not known.has(news) else None
            case e.Purged(ids, parts):
                new = sorted(self._tombstones.intersection(ids))
                return e.Purged(new, {id: parts[id] for id in new if id in parts}) if new else None
            case e.RulesSet() | e.Erased():
                return None
        subject = _subject(event)
        return None if subject and subject[1] in self._purged else event

    def _is_own_root(self, key: str) -> bool:
        return key in self.ours.roots and not self.ours.roots[key].uploaded


def _subject(event: e.Event) -> tuple[str, str] | None:
    """Return the kind and name of the thing that an event changes, if it can conflict."""
    match event:
        case e.DocumentLearned(Document(key)) | e.DocumentRemoved(key):
            return "document", key
        case e.RootLearned(Root(key)) | e.RootRemoved(key):
            return "root", key
        case (
            e.RecordForgotten(id)
            | e.RecordSuperseded(id)
            | e.RecordRestored(id)
            | e.LessonRetired(id)
        ):
            return "state", id
        case e.FileDated(file):
            return "version", file
        case e.LessonPromoted(id):
            return "scope", id
    return None


def _purged(knowledge: Knowledge) -> set[str]:
    return {id for id, why in knowledge.hidden.items() if why == "purged"}
