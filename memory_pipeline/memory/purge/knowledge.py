"""What a purge makes of the `learn` stream.

A record or a lesson is erased whole, since its id is its hash. A document loses those records, and
has the secret masked in its labels.
"""

from collections.abc import Collection, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.lessons import LESSON, SUMMARY, Lesson
from memory_pipeline.domain.records import ID_LENGTH, Document
from memory_pipeline.log import LogEntry
from memory_pipeline.memory.purge.secret import Secret, strings_in

_MOST_UNSEEN = 1000
"""A fingerprint is slow to make, so of a longer list only the lines that were stored get one."""


class History:
    """Every text, lesson and version of a document that a stream has held."""

    def __init__(self, entries: Iterable[LogEntry]) -> None:
        self.texts: dict[str, str] = {}
        self.lessons: dict[str, Lesson] = {}
        self.documents: list[Document] = []
        for entry in entries:
            match e.decode_event(entry.type, entry.data):
                case e.TextStored(id, text):
                    self.texts[id] = text
                case e.LessonLearned(lesson):
                    self.lessons[lesson.id] = lesson
                case e.DocumentLearned(document):
                    self.documents.append(document)

    def holding(self, secret: Secret) -> set[str]:
        """The ids of the records and lessons that have any part of it."""
        ids = {id for id, text in self.texts.items() if secret.is_in(text.encode())}
        ids |= {id for id, one in self.lessons.items() if secret.is_in(msgspec.json.encode(one))}
        for records in (one.record_ids() for one in self.documents if len(one.chunks) > 1):
            pieces = [self.texts.get(id, "") for id in records]
            ids.update(records[number] for number in secret.spread_over(pieces))
        return ids

    def with_dependants(self, named: Collection[str]) -> set[str]:
        """With the records that only these have, and the notes and lessons that are left empty."""
        ids, notes = set(named), [one for one in self.documents if one.path is None]
        ids.update(_id(note) for note in notes if _is_lesson(note) and ids & {*note.record_ids()})
        owned = {id for note in notes if _id(note) in ids for id in note.record_ids()}
        shared = (one for one in self.documents if one.path or _id(one) not in ids)
        ids |= owned.difference(*(one.record_ids() for one in shared))
        cited = ids & self.lessons.keys()
        for note in notes:
            if note.key.startswith(SUMMARY):
                if any(id in self.texts.get(_id(note), "") for id in cited):
                    ids.add(_id(note))
            elif note.chunks and ids.issuperset(note.record_ids()):
                ids.add(_id(note))
        return ids & {*self.texts, *self.lessons, *map(_id, notes)}

    def parts_of(self, ids: set[str]) -> dict[str, list[str]]:
        wholes = ((one.own_id(), one.record_ids()) for one in self.documents)
        return {id: sorted(ids.intersection(parts)) for id, parts in wholes if id and id in ids}

    def words_of(self, ids: Iterable[str]) -> Iterator[str]:
        """What a prompt or a command's output may have quoted of them."""
        for id in ids:
            yield self.texts.get(id, "")
            if lesson := self.lessons.get(id):
                yield from (lesson.fix, lesson.evidence, lesson.diff)

    def spellings_of(self, secret: Secret) -> set[str]:
        """Return the texts of a secret, and the forms that records and labels give them."""
        documents = filter(secret.is_in, map(msgspec.json.encode, self.documents))
        texts = {*self.texts.values(), *(text for data in documents for text in strings_in(data))}
        given = secret.texts if len(secret.texts) <= _MOST_UNSEEN else set()
        return given.union(*map(secret.spellings_in, texts))

    def sources_of(self, ids: set[str], secret: Secret) -> set[str]:
        """The files whose latest version has one of the records, or the secret in a label."""
        return {
            document.path
            for document in {one.key: one for one in self.documents}.values()
            if document.path
            and (ids & {*document.record_ids()} or secret.is_in(msgspec.json.encode(document)))
        }


def without(ids: Collection[str], secret: Secret, entry: LogEntry) -> bytes:
    """An event's data, less these records and lessons, and the patterns that have the secret."""
    match event := e.decode_event(entry.type, entry.data):
        case e.TextStored(id) | e.LessonLearned(Lesson(id)) if id in ids:
            return e.ERASED
        case e.OutcomeRecorded(news) | e.MistakeSighted(news) if news.lesson in ids:
            return e.ERASED
        case e.DocumentLearned(document) if document.path is None and _id(document) in ids:
            return e.ERASED
        case e.DocumentLearned(document) if (rest := document.without(ids)) != document:
            return e.encode_event(replace(event, document=rest), e.author_of(entry.data))[1]
        case e.RulesSet(rules) if secret.is_in(entry.data):
            tables = {tool: _without_patterns(table, secret) for tool, table in rules.items()}
            return e.encode_event(e.RulesSet(tables), e.author_of(entry.data))[1]
    return entry.data


def _without_patterns(
    table: dict[str, tuple[str, ...]], secret: Secret
) -> dict[str, tuple[str, ...]]:
    """As a regular expression, the mark would match any of its letters."""
    return table | {
        field: tuple(one for one in table[field] if not secret.is_in(one.encode()))
        for field in table.keys() & {"noise", "cause", "volatile"}
    }


def _id(note: Document) -> str:
    return note.digest[:ID_LENGTH]


def _is_lesson(note: Document) -> bool:
    return note.key.startswith(LESSON)
