"""Decide what a purge changes in one project. Nothing here writes."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from memory_pipeline.domain.capture_events import CommandRan, CommandRun, decode_capture
from memory_pipeline.domain.codec import rewrite_texts
from memory_pipeline.domain.errors import ConflictError, InputError
from memory_pipeline.log import LogEntry
from memory_pipeline.log.blobs import blob_files, read_blobs
from memory_pipeline.log.file_log import all_entries
from memory_pipeline.log.hash_chain import amend_entry
from memory_pipeline.memory.purge.knowledge import History, without
from memory_pipeline.memory.purge.secret import MARK, Secret, telling
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.streams import CAPTURE, LEARN, SKILLS, blob_folders, run_names, stream
from memory_pipeline.system.files import locked
from memory_pipeline.system.text import word_set

_NAMES = word_set(
    "id digest stage trigger mode outcome verdict status fault result provider action role "
    "step agent"
)
"""The fields whose values Poimen acts on."""


class Request(NamedTuple):
    ids: Collection[str]
    """Whole ones: of records, long notes, lessons and captured runs."""
    matching: Secret
    """All that holds this goes."""
    quoted: Secret
    """This is masked in commands and runs, and takes no record with it."""


class Plan(NamedTuple):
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


def make_plan(store: Store, request: Request) -> Plan:
    history = History(store.log.read())
    named = history.with_dependants(request.ids)
    ids = history.with_dependants(named | history.holding(request.matching))
    lessons = [history.lessons[id] for id in named & history.lessons.keys()]
    captured = {*request.ids, *(run for one in lessons for run in one.runs)}
    captured.update(telling(command for one in lessons for command in one.commands))
    secret = request.matching | request.quoted | Secret(telling(history.words_of(named)))

    blobs = list(_blobs_holding(store, secret))
    references = [msgspec.json.encode(reference) for _, _, reference in blobs]
    lines = {
        LEARN: _amended(
            store.log.read(), request.matching, partial(without, ids, request.matching)
        ),
        CAPTURE: _amended(all_entries(stream(store, CAPTURE)), secret, partial(_blank, captured)),
        SKILLS: _amended(stream(store, SKILLS).read(), secret),
        **{name: _amended_run(store, name, secret, references) for name in run_names(store)},
    }
    return Plan(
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
    tagged = cache(lambda _: f"{MARK}{os.urandom(3).hex()}")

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
                run.id, run.time, MARK, run.exit, "unclear", run.checkout, run.id, MARK
            )
            return msgspec.json.encode(CommandRan(bare))
    return entry.data
