"""The pure fold of the `learn` stream into its current state, against which indexes are checked."""

from collections import defaultdict
from collections.abc import Iterable
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.file_versions import Version
from memory_pipeline.domain.lesson_confidence import Standing
from memory_pipeline.domain.records import ID_LENGTH, Document, Hidden, Occurrence, Root
from memory_pipeline.domain.signature_rules import Rule, rules_from_tables


class Record(Struct, frozen=True):
    """A searchable text with all its occurrences, sorted."""

    id: str
    text: str
    occurrences: tuple[Occurrence, ...]


class Knowledge(Struct):
    """A project's documents, texts, lessons and rules, as built by replaying its events."""

    texts: dict[str, str] = {}
    documents: dict[str, Document] = {}
    roots: dict[str, Root] = {}
    versions: dict[str, Version] = {}
    hidden: dict[str, Hidden] = {}
    lessons: dict[str, Standing] = {}
    rules: tuple[Rule, ...] = ()

    def apply(self, event: e.Event) -> None:
        match event:
            case e.TextStored(id, text):
                self.texts[id] = text
            case e.DocumentLearned(document):
                self.documents[document.key] = document
            case e.DocumentRemoved(key):
                self.documents.pop(key, None)
            case e.FileDated(file, version):
                self.versions[file] = version
            case e.RootLearned(root):
                self.roots[root.key] = root
            case e.RootRemoved(key):
                self.roots.pop(key, None)
            case e.RecordForgotten(id):
                self.hidden[id] = "forgotten"
            case e.RecordSuperseded(id, by):
                self._label_correction(id, by)
                self.hidden[id] = "superseded"
                if known := self.lessons.get(id):
                    self.lessons[id] = replace(known, was_replaced=True)
            case e.RecordRestored(id):
                self.hidden.pop(id, None)
            case e.LessonLearned(lesson):
                self.lessons[lesson.id] = Standing(lesson)
            case e.OutcomeRecorded(news) | e.MistakeSighted(news):
                if known := self.lessons.get(news.lesson):
                    self.lessons[news.lesson] = known.after(news)
            case e.LessonPromoted(id, is_promoted):
                if known := self.lessons.get(id):
                    self.lessons[id] = replace(known, is_promoted=is_promoted)
            case e.LessonRetired(id):
                self.hidden[id] = "retired"
            case e.RulesSet(rules):
                self.rules = rules_from_tables(rules)
            case e.Purged(ids):
                self.hidden.update(dict.fromkeys(ids, "purged"))
            case e.Erased():
                pass
            case _:
                assert_never(event)

    def _label_correction(self, id: str, by: str) -> None:
        corrected = [
            document.source
            for document in self.documents.values()
            if document.is_correctable() and id in (*document.record_ids(), document.own_id())
        ]
        for key, note in self.documents.items() if corrected else ():
            if note.path is None and note.digest[:ID_LENGTH] == by:
                self.documents[key] = note.correcting(min(corrected))

    def live_records(self) -> dict[str, Record]:
        """Return the records that occur in some document and are not hidden from search."""
        found: defaultdict[str, list[Occurrence]] = defaultdict(list)
        for document in self.documents.values():
            if document.own_id() in self.hidden:
                continue
            for occurrence in document.occurrences():
                if occurrence.record not in self.hidden:
                    found[occurrence.record].append(occurrence)
        return {id: Record(id, self.texts[id], tuple(sorted(found[id]))) for id in found}


def fold(events: Iterable[e.Event]) -> Knowledge:
    knowledge = Knowledge()
    for event in events:
        knowledge.apply(event)
    return knowledge
