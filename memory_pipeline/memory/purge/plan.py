"""Decide what a purge changes in one project. Nothing here writes."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.capture_events import CommandRan, CommandRun, decode_capture
from memory_pipeline.domain.codec import rewrite_texts
from memory_pipeline.domain.errors import ConflictError, InputError
from memory_pipeline.domain.lessons import LESSON, SUMMARY, Lesson
from memory_pipeline.domain.records import ID_LENGTH, Document
from memory_pipeline.log import LogEntry
from memory_pipeline.log.blobs import blob_files, read_blobs
from memory_pipeline.log.file_log import all_entries
from memory_pipeline.log.hash_chain import amend_entry
from memory_pipeline.memory.admin.streams import (
    CAPTURE,
    LEARN,
    SKILLS,
    blob_folders,
    run_names,
    stream,
)
from memory_pipeline.memory.purge.secret import PURGE_MARK, Secret, distinctive_texts, strings_in
from memory_pipeline.memory.store import Store
from memory_pipeline.system.files import locked
from memory_pipeline.system.text import word_set

_MOST_UNSEEN = 1000
"""A fingerprint is slow to make, so of a longer list only the lines that were stored get one."""


class KnowledgeHistory:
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


def erase_from_event(ids: Collection[str], secret: Secret, entry: LogEntry) -> bytes:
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


_NAMES = word_set(
    "id digest stage trigger mode outcome verdict status fault result provider action role "
    "step agent"
)
"""The fields whose values Poimen acts on."""


class PurgeRequest(NamedTuple):
    ids: Collection[str]
    """Whole ones: of records, long notes, lessons and captured runs."""
    matching: Secret
    """All that holds this goes."""
    quoted: Secret
    """This is masked in commands and runs, and takes no record with it."""


class PurgePlan(NamedTuple):
    ids: list[str]
    parts: dict[str, list[str]]
    lines: dict[str, list[LogEntry]]
    """The amended lines, by stream."""
    blobs: dict[Path, Path]
    """The files of blobs that hold the secret, each with its folder."""
    sources: set[str]
    secret: Secret
    """All that is to be masked."""
    kept_out: set[str]
    """The texts that are not to be stored again."""

    def runs(self) -> list[str]:
        return [name for name in self.lines if "/" in name]


def make_plan(store: Store, request: PurgeRequest) -> PurgePlan:
    history = KnowledgeHistory(store.log.read())
    named = history.with_dependants(request.ids)
    ids = history.with_dependants(named | history.holding(request.matching))
    lessons = [history.lessons[id] for id in named & history.lessons.keys()]
    captured = {*request.ids, *(run for one in lessons for run in one.runs)}
    captured.update(distinctive_texts(command for one in lessons for command in one.commands))
    secret = request.matching | request.quoted | Secret(distinctive_texts(history.words_of(named)))

    blobs = list(_blobs_holding(store, secret))
    references = [msgspec.json.encode(reference) for _, _, reference in blobs]
    lines = {
        LEARN: _amended(
            store.log.read(), request.matching, partial(erase_from_event, ids, request.matching)
        ),
        CAPTURE: _amended(all_entries(stream(store, CAPTURE)), secret, partial(_blank, captured)),
        SKILLS: _amended(stream(store, SKILLS).read(), secret),
        **{name: _amended_run(store, name, secret, references) for name in run_names(store)},
    }
    return PurgePlan(
        ids=sorted(ids),
        parts=history.parts_of(ids),
        lines={name: entries for name, entries in lines.items() if entries},
        blobs={file: folder for file, folder, _ in blobs},
        sources=history.sources_of(ids, request.matching),
        secret=secret,
        kept_out=history.spellings_of(request.matching),
    )


def _amended(
    entries: Iterable[LogEntry],
    secret: Secret,
    data_of: Callable[[LogEntry], bytes] = lambda entry: entry.data,
) -> list[LogEntry]:
    tagged = cache(lambda _: f"{PURGE_MARK}{os.urandom(3).hex()}")

    def masked(field: str, text: str) -> str:
        if field == "key":  # Two files whose names differ only in the secret must stay two.
            return secret.masked(text.encode(), tagged).decode(errors="replace")
        new = secret.masked(text.encode()).decode(errors="replace")
        if new != text and field in _NAMES and " " not in text:
            raise InputError(
                f"The text is part of the {field} of an event, which Poimen needs to read it. "
                "Nothing was changed. Give more of the secret."
            )
        return new

    changed = []
    for entry in entries:
        data = data_of(entry)
        data = rewrite_texts(data, masked) if secret.is_in(data) else data
        changed += [] if data == entry.data else [amend_entry(entry, data)]
    return changed


def _amended_run(store: Store, name: str, secret: Secret, blobs: list[bytes]) -> list[LogEntry]:
    """A run that is no longer exact has its first line amended, whatever that holds."""
    entries = list((log := stream(store, name)).read())
    changed = _amended(entries, secret)
    if not changed and not any(blob in entry.data for entry in entries for blob in blobs):
        return []
    with suppress(BlockingIOError), locked(log.folder / "owner", wait=False, shared=True):
        is_marked = changed and changed[0].seq == 1
        return changed if is_marked else [amend_entry(entries[0], entries[0].data), *changed]
    raise ConflictError(
        f"The run {log.folder.name} of {store.project} holds it, and is under way. "
        "Pause or cancel the run first."
    )


def _blobs_holding(store: Store, secret: Secret) -> Iterator[tuple[Path, Path, str]]:
    for folder in blob_folders(store).values():
        for file in blob_files(folder):
            blobs = read_blobs(file, folder)
            yield from ((file, folder, name) for name in blobs if secret.is_in(blobs[name]))


def _blank(named: set[str], entry: LogEntry) -> bytes:
    """Of a captured command that is named by its id or its text, only that it ran is kept."""
    match decode_capture(entry.type, entry.data):
        case CommandRan(run) if named & {run.id, run.command}:
            bare = CommandRun(
                run.id, run.time, PURGE_MARK, run.exit, "unclear", run.checkout, run.id, PURGE_MARK
            )
            return msgspec.json.encode(CommandRan(bare))
    return entry.data
