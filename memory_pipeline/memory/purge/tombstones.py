"""Keep what was purged from being stored again."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct

from memory_pipeline.domain.access import EVERY_PROJECT
from memory_pipeline.domain.errors import StoreError, disk_faults
from memory_pipeline.domain.events import LessonLearned, Purged, TextStored, decode_event
from memory_pipeline.domain.lessons import Lesson
from memory_pipeline.domain.records import Document
from memory_pipeline.index import Catalog
from memory_pipeline.log import EventLog
from memory_pipeline.memory.store import Store
from memory_pipeline.system.files import write_atomically


def without_purged(document: Document, catalog: Catalog) -> Document | None:
    """What may be stored of a document. A note that nothing is left of is none."""
    ids = [*document.record_ids(), *filter(None, [document.own_id()])]
    if not (purged := {id for id in ids if catalog.hidden(id) == "purged"}):
        return document
    rest = document.without(purged)
    return rest if document.path or (rest.chunks and document.own_id() not in purged) else None


def purge_events(log: EventLog) -> Iterator[Purged]:
    events = (decode_event(entry.type, entry.data) for entry in log.read(until=log.head()))
    return (event for event in events if isinstance(event, Purged))


def purged_parts(log: EventLog, id: str) -> list[str]:
    return [part for audit in purge_events(log) for part in audit.parts.get(id, ())]


def unaudited_lines(log: EventLog) -> dict[str, int]:
    """The lines of a `learn` stream that no purge says it amended: their numbers, by digest."""
    lines = {}
    for entry in log.read(until=log.head()):
        if entry.amended:
            lines[entry.amended] = entry.seq
        if isinstance(event := decode_event(entry.type, entry.data), Purged):
            for digest in event.lines.get("learn", ()):
                lines.pop(digest, None)
    return lines


def unerased_ids(log: EventLog) -> list[str]:
    """The ids whose text stands before their purge, as when a line came back from a backup."""
    stored, back = set[str](), set[str]()
    for entry in log.read(until=log.head()):
        match decode_event(entry.type, entry.data):
            case TextStored(id) | LessonLearned(Lesson(id)):
                stored.add(id)
            case Purged(ids):
                back |= stored.intersection(ids)
    return sorted(back)


_FILES = "purged-*.json"
_WIDEST_SIEVE = 32
_FOUND_WITHIN_WORDS = 12
"""A word of this length is found inside other words too. A shorter one would be there by chance."""
_ALPHABETS = {"word": "[a-z0-9]", "token": r"\S", "text": "(?s:.)"}


class Fingerprint(Struct, frozen=True):
    length: int
    alphabet: str
    sieve: int
    scrypt: str


class BlocklistEntry(Struct):
    """What one purge left in one project."""

    project: str
    is_for_every_project: bool
    records: list[str]
    salt: str
    fingerprints: list[Fingerprint]


class Blocklist:
    """The purged texts that a project may not store. A call says where a text has them."""

    def __init__(self, entries: Collection[BlocklistEntry], project: str) -> None:
        self.records = {id for entry in entries if entry.project == project for id in entry.records}
        """Those that were erased for these texts. The owner may restore one."""
        self._salt = min((entry.salt for entry in entries), default="")
        self._by_window: dict[tuple[str, str], dict[int, set[Fingerprint]]] = defaultdict(dict)
        for entry in entries:
            for known in entry.fingerprints:
                sieves = self._by_window[entry.salt, _window(known.length, known.alphabet)]
                sieves.setdefault(known.sieve, set()).add(known)

    def __bool__(self) -> bool:
        return bool(self._by_window)

    def __call__(self, text: str) -> Iterator[tuple[int, int]]:
        lowered = _lowered(text) if self else ""
        for (salt, window), sieves in self._by_window.items():
            for found in re.finditer(window, lowered):
                for known in sieves.get(_sieve(found[1], salt), ()):
                    start, end = found.start(), found.start() + known.length
                    if _slow_hash(lowered[start:end], salt) == known.scrypt:
                        yield start, end

    def texts_in(self, texts: Iterable[str]) -> set[str]:
        return {text[start:end] for text in texts for start, end in self(text)}

    def tag(self, text: str) -> str:
        """Return a short name for a purged text, which is always the same and does not tell it."""
        return _slow_hash(text, self._salt)[:6]


def load_blocklist(store: Store) -> Blocklist:
    return Blocklist(_own_entries(store), store.project)


def add_to_blocklist(store: Store, texts: Iterable[str], records: list[str]) -> None:
    """Bar texts from a project and, if the caller administers them all, from every project."""
    salt = min((entry.salt for entry in _entries(store.home)), default=os.urandom(16).hex())
    fingerprints = [_fingerprint(text, salt) for text in {*map(_lowered, texts)}]
    known = {fingerprint for entry in _own_entries(store) for fingerprint in entry.fingerprints}
    if fingerprints and (records or not known.issuperset(fingerprints)):
        is_for_all = store.caller.may("admin", EVERY_PROJECT)
        entry = BlocklistEntry(store.project, is_for_all, records, salt, fingerprints)
        file = store.home / "log" / _FILES.replace("*", os.urandom(8).hex())
        write_atomically(file, msgspec.json.encode(entry))


def _own_entries(store: Store) -> list[BlocklistEntry]:
    return [
        entry
        for entry in _entries(store.home)
        if entry.is_for_every_project or entry.project == store.project
    ]


def _entries(home: Path) -> list[BlocklistEntry]:
    with disk_faults():
        return [_read(file) for file in (home / "log").glob(_FILES) if file.is_file()]


def _read(file: Path) -> BlocklistEntry:
    try:
        return msgspec.json.decode(file.read_bytes(), type=BlocklistEntry)
    except msgspec.DecodeError as error:
        raise StoreError(
            f"{file} is damaged, so a purged text would not be known again. Restore it from a "
            "backup, or delete it and purge the text again."
        ) from error


def _fingerprint(text: str, salt: str) -> Fingerprint:
    start = text[:_WIDEST_SIEVE]
    alphabet = next(name for name in _ALPHABETS if re.fullmatch(f"{_ALPHABETS[name]}+", start))
    return Fingerprint(len(text), alphabet, _sieve(start, salt), _slow_hash(text, salt))


def _window(length: int, alphabet: str) -> str:
    """Return the pattern of the places where a text may start. Its group is what the sieve sees."""
    part = f"({_ALPHABETS[alphabet]}{{{min(length, _WIDEST_SIEVE)}}})"
    if alphabet == "word" and length >= _FOUND_WITHIN_WORDS:
        return f"(?={part})"
    edge = "(?:(?<![a-z0-9])|(?![a-z0-9]))"
    return f"{edge}(?={part}{edge if length <= _WIDEST_SIEVE else ''})"


def _sieve(start: str, salt: str) -> int:
    digest = hashlib.blake2s((salt + start).encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) >> (62 - len(start))


@lru_cache(maxsize=1024)
def _slow_hash(text: str, salt: str) -> str:
    """A long text costs less: it is beyond guessing, and a file of them may have thousands."""
    cost = 1 << (14 if len(text) <= _WIDEST_SIEVE else 10)
    return hashlib.scrypt(text.encode(errors="replace"), salt=salt.encode(), n=cost, r=8, p=1).hex()


def _lowered(text: str) -> str:
    """The one letter that gets longer in lower case is replaced first, so that places agree."""
    return text.replace("\u0130", "i").lower()
