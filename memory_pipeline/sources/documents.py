"""Turn a file or a note into a document: parse, redact, chunk, hash."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from memory_pipeline.records.knowledge import (
    DEFAULT_LEVEL,
    Chunk,
    Document,
    Level,
    parse_tags,
    record_id,
    sha256,
)
from memory_pipeline.records.text import clean, decode, has_unknown_encoding
from memory_pipeline.redaction import MARK, redact, redact_deeply
from memory_pipeline.sources.chunks import Limits, Piece, chunk, heading_path
from memory_pipeline.sources.front_matter import FrontMatter, read_front_matter
from memory_pipeline.sources.notes import MAX_LABEL, Note
from memory_pipeline.sources.places import Place
from memory_pipeline.sources.walk import MARKDOWN_SUFFIXES

MAX_FILE_BYTES = 16 << 20

_INLINE_DATA = re.compile(r"(data:[\w.+/-]{1,80};base64,)[\w+/=]{200,}")


class UnreadableError(Exception):
    """Says why a file cannot be learned, in words that follow its path."""


class Draft(Struct, frozen=True):
    """A document that is ready for the log, with the texts of its chunks."""

    document: Document
    texts: dict[str, str] = {}
    secrets: int = 0
    warnings: list[str] = []


def draft_file(
    place: Place,
    known: Document | None,
    level: Level | None,
    chunk_size: int,
    limits: Callable[[int], Limits],
) -> Draft:
    """Read a file, or raise `UnreadableError`. An unchanged one loads no model."""
    text, warnings = _read(place)
    # Hashed after redaction: a hash of the raw file would let a short password be guessed.
    digest = sha256(f"{level} {chunk_size}\n{redact(text).text}")
    if known and known.digest == digest:
        return Draft(known)
    markdown = place.source.lower().endswith(MARKDOWN_SUFFIXES)
    matter = read_front_matter(text) if markdown else FrontMatter(text)
    scrub = _Scrubber()
    title, name = scrub.text(matter.title)[:MAX_LABEL], clean(place.path.stem)
    body = scrub.text(_INLINE_DATA.sub(r"\1...", matter.body))
    pieces = chunk(body, limits(chunk_size), title=title, name=name, markdown=markdown)
    document = Document(
        key=place.key,
        source=place.source,
        digest=digest,
        level=level or matter.level or DEFAULT_LEVEL,
        tags=parse_tags(map(scrub.text, matter.tags)),
        meta=scrub.value(matter.meta),
        chunks=_chunks(pieces),
        path=place.shown,
    )
    warnings += map(_without_secrets, matter.warnings)
    return Draft(document, _texts(pieces), scrub.secrets, warnings)


def draft_note(note: Note, limits: Limits) -> Draft:
    """A note that fits is one record, as given. A longer one is cut like a Markdown file."""
    scrub = _Scrubber()
    text, title, source = map(scrub.text, (note.text, note.title, note.source))
    tags, meta = parse_tags(map(scrub.text, note.tags)), scrub.value(note.meta)
    if limits.allow(title, text):
        pieces = [Piece(text, heading_path(title, ()), (1, text.count("\n") + 1))]
    else:
        pieces = chunk(text, limits, title=title)
    identity = msgspec.json.encode([text, title, source, note.level, tags, meta], order="sorted")
    key = f"note:{sha256(identity.decode())[:32]}"
    document = Document(key, source, sha256(text), note.level, tags, meta, _chunks(pieces))
    return Draft(document, _texts(pieces), scrub.secrets)


class _Scrubber:
    """Redacts the fields of one document, and counts what it took out."""

    def __init__(self) -> None:
        self.secrets = 0

    def text(self, text: str) -> str:
        redacted, secrets = redact_deeply(text) if text else (text, 0)
        self.secrets += secrets
        return redacted

    def value(self, value: Any, name: str = "") -> Any:
        """Metadata. A value under a name such as `password` is a secret, whatever it looks like."""
        if isinstance(value, dict):
            holder = name if _names_a_secret(name, "swordfish") else ""
            return {self.text(key): self.value(item, holder or key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, name) for item in value]
        if _names_a_secret(name, value):
            self.secrets += 1
            return MARK
        return self.text(value) if isinstance(value, str) else value


def _names_a_secret(name: str, value: object) -> bool:
    return redact(f'{name}: "{value}"').secrets > redact(f"{name}. {value}").secrets


def _without_secrets(text: str) -> str:
    return redact_deeply(text).text


def _read(place: Place) -> tuple[str, list[str]]:
    """A file's text, and any doubt about it."""
    if redact(place.shown).secrets:
        raise UnreadableError("has a secret in its path")
    try:
        status = os.stat(place.location)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise UnreadableError(f"is over the limit of {MAX_FILE_BYTES >> 20} MiB for a file")
        content = place.path.read_bytes()
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error
    try:
        doubt = "it is not UTF-8, and may be garbled: it was read as Windows-1252"
        return decode(content), [doubt] if has_unknown_encoding(content) else []
    except UnicodeDecodeError as error:
        raise UnreadableError(f"is not valid {error.encoding}: {error.reason}") from error
    except ValueError as error:
        raise UnreadableError(f"is {error}") from error


def _chunks(pieces: Sequence[Piece]) -> tuple[Chunk, ...]:
    # A heading loses its Markdown escapes on the way into a title, which may uncover a secret.
    title = cache(lambda heading: redact(heading).text)
    return tuple(
        Chunk(record_id(piece.text), tuple(map(title, piece.headings)), piece.lines)
        for piece in pieces
    )


def _texts(pieces: Sequence[Piece]) -> dict[str, str]:
    return {record_id(piece.text): piece.text for piece in pieces}
