"""Know a purged text when it comes again, without keeping it.

A fingerprint has the text's length, a salted scrypt hash of it, and a sieve: a few bits of a fast
hash, which spare the slow one for nearly all the other texts of that length. The sieve speeds up
a guesser as much as it does us, so it has about one bit for each character and no more.
"""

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
from memory_pipeline.memory.store import Store
from memory_pipeline.system.files import write_atomically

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


class Entry(Struct):
    """What one purge left in one project."""

    project: str
    is_for_every_project: bool
    records: list[str]
    salt: str
    fingerprints: list[Fingerprint]


class KeptOut:
    """The purged texts that a project may not store. A call says where a text has them."""

    def __init__(self, entries: Collection[Entry], project: str) -> None:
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


def kept_out(store: Store) -> KeptOut:
    return KeptOut(_own_entries(store), store.project)


def keep_out(store: Store, texts: Iterable[str], records: list[str]) -> None:
    """Bar texts from a project and, if the caller administers them all, from every project."""
    salt = min((entry.salt for entry in _entries(store.home)), default=os.urandom(16).hex())
    fingerprints = [_fingerprint(text, salt) for text in {*map(_lowered, texts)}]
    known = {fingerprint for entry in _own_entries(store) for fingerprint in entry.fingerprints}
    if fingerprints and (records or not known.issuperset(fingerprints)):
        is_for_all = store.caller.may("admin", EVERY_PROJECT)
        entry = Entry(store.project, is_for_all, records, salt, fingerprints)
        file = store.home / "log" / _FILES.replace("*", os.urandom(8).hex())
        write_atomically(file, msgspec.json.encode(entry))


def _own_entries(store: Store) -> list[Entry]:
    return [
        entry
        for entry in _entries(store.home)
        if entry.is_for_every_project or entry.project == store.project
    ]


def _entries(home: Path) -> list[Entry]:
    with disk_faults():
        return [_read(file) for file in (home / "log").glob(_FILES) if file.is_file()]


def _read(file: Path) -> Entry:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Entry)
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
