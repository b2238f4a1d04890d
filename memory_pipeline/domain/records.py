"""Records and their occurrences.

A record is a text, stored once and named by its hash. A document, which is a file or an added
note, lists the records that occur in it.
"""

import hashlib
from collections.abc import Container, Iterable
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain.errors import InputError

Level = Literal["L0", "L1", "L2", "R"]
LEVELS: tuple[Level, ...] = get_args(Level)
DEFAULT_LEVEL: Level = "L1"

Hidden = Literal["forgotten", "superseded", "retired", "purged"]
"""Why a record, a long note or a lesson is out of search. Of a purged one, only the id is left."""
KEPT_OUT: tuple[Hidden, ...] = ("forgotten", "purged")
"""These stay out when they are learned again."""

ID_LENGTH = 16
TITLE_SEPARATOR = " > "
NOTE = "note:"
"""How the key of a note that was added starts."""
REGISTRY_SCHEME = "skills:///"
"""How the source of a registry's entry starts."""
CORRECTION = "correction of "
"""How the source starts of a note that supersedes a passage of a file."""
ENTRY = "/./"
"""In the key of one entry of a file, what follows the file's key. No path has it."""
_MAX_CONTEXT = 200


class Chunk(Struct, frozen=True):
    """The place of a record in a document.

    `headings` starts with the document's title. Lines count from 1 and include both ends.
    """

    id: str
    headings: tuple[str, ...]
    lines: tuple[int, int]


class Document(Struct, frozen=True):
    """One version of a file, an entry of one, or a note. The next with its `key` replaces it."""

    key: str
    source: str
    digest: str
    level: Level
    tags: tuple[str, ...]
    meta: dict[str, Any]
    chunks: tuple[Chunk, ...]
    path: str | None = None

    def own_id(self) -> str | None:
        """The id of a note that was cut into chunks. Hiding it leaves them in other documents."""
        id = self.digest[:ID_LENGTH]
        return id if self.path is None and id not in self.record_ids() else None

    def record_ids(self) -> list[str]:
        return [chunk.id for chunk in self.chunks]

    def without(self, ids: Container[str]) -> "Document":
        return replace(self, chunks=tuple(chunk for chunk in self.chunks if chunk.id not in ids))

    def correcting(self, source: str) -> "Document":
        """Return this note as the correction of a file's passage, or of another correction."""
        label = CORRECTION + source.removeprefix(CORRECTION)
        own = {} if self.source in ("", source, label) else {"source": self.source}
        return replace(self, source=label, meta=own | self.meta)

    def is_correctable(self) -> bool:
        return self.path is not None or self.source.startswith(CORRECTION)

    def occurrences(self) -> list["Occurrence"]:
        return [
            Occurrence(
                record=chunk.id,
                document=self.key,
                source=self.source,
                title=TITLE_SEPARATOR.join(chunk.headings),
                level=self.level,
                tags=self.tags,
                lines=chunk.lines,
            )
            for chunk in self.chunks
        ]


class Occurrence(Struct, frozen=True, order=True):
    """One appearance of a record. Filters apply to these."""

    record: str
    document: str
    source: str
    title: str
    level: Level
    tags: tuple[str, ...]
    lines: tuple[int, int]


class Root(Struct, frozen=True):
    """A file or folder that was named to `learn`, with the options given for it."""

    key: str
    path: str
    level: Level | None = None
    chunk_size: int | None = None
    checkouts: tuple[str, ...] = ()
    """Where else it was learned, latest first. They stand in when `path` is gone."""
    code: bool = False
    """Whether the folder gives the doc comments of its source files too."""
    uploaded: bool = False
    """Whether a client sent it. Its path is then that machine's, and is never opened here."""
    first_commit: str = ""
    """That of its repository, if the project is that repository's own."""

    def paths(self) -> tuple[str, ...]:
        """Where to look for it on this machine."""
        return () if self.uploaded else (self.path, *self.checkouts)


def file_key(key: str) -> str:
    """The key of the file that a document is, or is an entry of."""
    return key.partition(ENTRY)[0]


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def record_id(text: str) -> str:
    return sha256(text)[:ID_LENGTH]


def passage(title: str, text: str) -> str:
    """What is embedded for a record: its text, after the part of its title that it lacks."""
    opening = text.partition("\n")[0]
    missing = [part for part in title.split(TITLE_SEPARATOR) if part not in opening]
    context = TITLE_SEPARATOR.join(missing)[:_MAX_CONTEXT]
    return f"{context}\n{text}" if context else text


def parse_level(name: object) -> Level:
    for level in LEVELS:
        if level == str(name).strip().upper():
            return level
    raise InputError(f"{str(name)[:40]!r} is not a level. Choose from: {', '.join(LEVELS)}.")


def parse_floor(floor: object) -> float:
    if floor is None:
        return 0.0
    if not (isinstance(floor, int | float) and 0 <= floor <= 1):
        raise InputError(f"The floor must be a number from 0 to 1, not {floor!r}.")
    return floor


def parse_tags(tags: Iterable[str]) -> tuple[str, ...]:
    """Tags in their stored form: lower case, without a leading `#`, each once."""
    names = (tag.strip().lstrip("#").lower() for tag in tags)
    return tuple(dict.fromkeys(name for name in names if name))
