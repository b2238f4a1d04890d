"""Turn a file or a note into a document: parse, redact, chunk, hash."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec import Struct

from memory_pipeline.domain.records import (
    ENTRY,
    NOTE,
    Chunk,
    Document,
    Level,
    parse_tags,
    record_id,
    sha256,
)
from memory_pipeline.redaction import MARK, redact, redact_deeply
from memory_pipeline.sources.chunker import ChunkLimits, TextChunk, chunk, heading_path
from memory_pipeline.sources.file_content import (
    MAX_FILE_BYTES,
    MAX_RECORDS_BYTES,
    FileContent,
    read_text,
)
from memory_pipeline.sources.file_types import READERS, FileType
from memory_pipeline.sources.locations import STDIN, SourceLocation, virtual_location
from memory_pipeline.sources.note_validation import MAX_LABEL, Note
from memory_pipeline.sources.readers import InvalidEntry, ParsedEntry, TextPart
from memory_pipeline.system.text import clean

_TELLING_END = 200
"""Redaction looks no further back into a name than this."""


class SourceFile(Struct, frozen=True):
    """A place to read, and how."""

    place: SourceLocation
    kind: FileType
    level: Level | None
    chunk_size: int


class Draft(Struct, frozen=True):
    """A document that is ready for the log, with the texts of its chunks."""

    document: Document
    texts: dict[str, str] = {}
    secrets: int = 0
    warnings: list[str] = []


def read_content(place: SourceLocation, kind: FileType) -> FileContent:
    return read_text(place, MAX_RECORDS_BYTES if kind == "records" else MAX_FILE_BYTES)


def draft_file(
    file: SourceFile,
    content: FileContent,
    known: Callable[[str], Document | None],
    limits: Callable[[int], ChunkLimits],
) -> Iterator[Draft | InvalidEntry]:
    """A file's documents, or `UnreadableError`. Those that are `known` already load no model."""
    place, (text, doubts) = file.place, content
    name = "" if place.key == STDIN else place.source.rpartition("/")[2]
    kind = "" if file.kind in ("markdown", "plain") else f" {file.kind}"
    options = f"{file.level} {file.chunk_size}{kind}\n"
    # Hashed after redaction: a hash of the raw file would let a short password be guessed.
    whole = cache(lambda: sha256(options + redact(text).text))
    if place.key == STDIN:
        place = virtual_location(STDIN + record_id(redact(text).text))
    if (earlier := known(place.key)) and earlier.digest == whole():
        yield Draft(earlier)
        return
    for found in READERS[file.kind](text, name):
        if isinstance(found, InvalidEntry):
            yield InvalidEntry(found.line, _without_secrets(found.reason))
            continue
        entry, secrets = _scrubbed(found)
        key, digest = (place.key, whole()) if entry.id is None else _identity(entry, place, options)
        if (earlier := known(key)) and earlier.digest == digest:
            yield Draft(earlier)
            continue
        pieces = _pieces(entry, PurePosixPath(name).stem, limits(file.chunk_size))
        labels = (file.level or entry.level, parse_tags(entry.tags), dict(entry.meta))
        source = entry.source or place.source
        document = Document(key, source, digest, *labels, _chunks(pieces), place.shown)
        yield Draft(document, _texts(pieces), secrets, [*doubts, *entry.warnings])
        doubts = []


def draft_note(note: Note, limits: ChunkLimits) -> Draft:
    scrub = _Scrubber()
    text, title, source = map(scrub.text, (note.text, note.title, note.source))
    tags, meta = parse_tags(map(scrub.text, note.tags)), scrub.value(note.meta)
    pieces = _note_pieces(text, title, limits)
    identity = msgspec.json.encode([text, title, source, note.level, tags, meta], order="sorted")
    key = f"{NOTE}{sha256(identity.decode())[:32]}"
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
    name = name[-_TELLING_END:]
    return redact(f'{name}: "{value}"').secrets > redact(f"{name}. {value}").secrets


def _without_secrets(text: str) -> str:
    return redact_deeply(text).text


def _scrubbed(entry: ParsedEntry) -> tuple[ParsedEntry, int]:
    scrub = _Scrubber()
    parts = [
        TextPart(scrub.text(text), scrub.text(title)[:MAX_LABEL], markdown, lines)
        for text, title, markdown, lines in entry.parts
    ]
    scrubbed = replace(
        entry,
        parts=parts,
        tags=[*map(scrub.text, entry.tags)],
        meta=scrub.value(entry.meta),
        source=scrub.text(entry.source),
        warnings=[*map(_without_secrets, entry.warnings)],
    )
    return scrubbed, scrub.secrets


def _identity(entry: ParsedEntry, place: SourceLocation, options: str) -> tuple[str, str]:
    """The key and the digest of one entry of a file. Neither changes when it moves in the file."""
    fields = [entry.parts, entry.source, entry.level, entry.tags, entry.meta]
    content = msgspec.json.encode(fields, order="sorted").decode()
    kind, _, id = (entry.id or f"text:{content}").partition(":")
    return f"{place.key}{ENTRY}{kind}:{record_id(clean(id))}", sha256(options + content)


def _pieces(entry: ParsedEntry, name: str, limits: ChunkLimits) -> list[TextChunk]:
    if entry.id is not None:
        [part] = entry.parts
        return _note_pieces(part.text, part.title, limits)
    return [
        replace(piece, lines=part.lines or piece.lines)
        for part in entry.parts
        for piece in chunk(part.text, limits, title=part.title, name=name, markdown=part.markdown)
    ]


def _note_pieces(text: str, title: str, limits: ChunkLimits) -> list[TextChunk]:
    """A text that fits is one record, as given. A longer one is cut like a Markdown file."""
    if limits.allow(title, text):
        return [TextChunk(text, heading_path(title, ()), (1, text.count("\n") + 1))]
    return chunk(text, limits, title=title)


def _chunks(pieces: Sequence[TextChunk]) -> tuple[Chunk, ...]:
    # A heading loses its Markdown escapes on the way into a title, which may uncover a secret.
    title = cache(lambda heading: redact(heading).text)
    return tuple(
        Chunk(record_id(piece.text), tuple(map(title, piece.headings)), piece.lines)
        for piece in pieces
    )


def _texts(pieces: Sequence[TextChunk]) -> dict[str, str]:
    return {record_id(piece.text): piece.text for piece in pieces}
