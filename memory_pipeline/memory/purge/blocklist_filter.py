"""Mask previously purged texts in new files, notes, roots and lessons before they are stored."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from memory_pipeline.domain.codec import TextRewriter, rewrite_texts
from memory_pipeline.domain.lessons import lesson_id
from memory_pipeline.domain.records import NOTE, Document, Root, record_id, sha256
from memory_pipeline.index import Catalog
from memory_pipeline.memory.purge.secret import PURGE_MARK, Secret, strings_in
from memory_pipeline.memory.purge.tombstones import Blocklist, load_blocklist
from memory_pipeline.memory.store import Store
from memory_pipeline.sources.documents import Draft

Labelled = TypeVar("Labelled", Document, Root)

_BOUNDARY_CHARACTERS = 1000


def draft_filter(store: Store) -> Callable[[Draft], Draft]:
    """Return a function that masks the project's purged texts in a draft."""
    purged = load_blocklist(store)

    def mask(draft: Draft) -> Draft:
        if not (purged and (found := purged.texts_in(_texts_of(draft)))):
            return draft
        with store.reading(touch=False) as index:
            return _masked_draft(draft, Secret(found), purged, index.catalog)

    return mask


def masked_roots(store: Store, roots: list[Root]) -> list[Root]:
    """Return the roots with purged texts masked in their paths and keys."""
    if not (purged := load_blocklist(store)):
        return roots
    secret = Secret(purged.texts_in(strings_in(msgspec.json.encode(roots))))
    return [_with_masked_labels(root, secret, purged) for root in roots]


def masked_lesson(store: Store, catalog: Catalog, evidence: str, fix: str) -> tuple[str, str]:
    """Return a lesson's evidence and fix with purged texts masked."""
    purged, id = load_blocklist(store), lesson_id(evidence, fix)
    if id in purged.records or catalog.hidden(id) == "purged":
        return evidence, fix  # A purged lesson keeps the id under which it is blocked or restored.
    secret = Secret(purged.texts_in([evidence, fix]))
    return secret.masked_text(evidence), secret.masked_text(fix)


def label_mask(secret: Secret, purged: Blocklist) -> TextRewriter:
    """Return a function that masks a secret in one field of a document or root."""

    def tagged(found: bytes) -> str:
        return PURGE_MARK + purged.tag(found.decode(errors="replace"))

    def masked(field: str, text: str) -> str:
        if field == "key":
            # A stable tag keeps apart files whose names differ only in a secret, at every `learn`.
            return secret.masked_text(text, tagged)
        return text if field in ("id", "digest") else secret.masked_text(text)

    return masked


def _texts_of(draft: Draft) -> Iterator[str]:
    """Yield a draft's labels and chunks, and the text around each boundary between chunks."""
    yield from {*strings_in(msgspec.json.encode(draft.document))}
    yield from draft.texts.values()
    for first, second in pairwise(draft.texts.values()):
        end, start = first[-_BOUNDARY_CHARACTERS:], second[:_BOUNDARY_CHARACTERS]
        yield from (end + start, f"{end} {start}")


def _masked_draft(draft: Draft, secret: Secret, purged: Blocklist, catalog: Catalog) -> Draft:
    """Return a draft with purged records dropped and the secret masked in the rest."""
    document = _with_masked_labels(draft.document, secret, purged)
    note_id = "" if document.path else document.note_id()
    if note_id in purged.records or catalog.hidden(note_id) == "purged":
        return replace(draft, document=document)  # The note is blocked by its id, or was restored.
    pieces = secret.masked_pieces([secret.masked_text(text) for text in draft.texts.values()])
    new_texts = dict(zip(draft.texts, pieces, strict=True))
    chunks, texts, warnings = [], {}, list(draft.warnings)
    for chunk in document.chunks:
        if catalog.hidden(chunk.id) == "purged":
            line = chunk.lines[0]
            warnings.append(f"the text at line {line} was purged; take it out of the file too")
        elif chunk.id in draft.texts:
            text = (draft.texts if chunk.id in purged.records else new_texts)[chunk.id]
            texts[record_id(text)] = text
            chunks.append(replace(chunk, id=record_id(text)))
        else:
            chunks.append(chunk)
    document = replace(document, chunks=tuple(chunks))
    if note_id and not catalog.document(document.key):
        document = _renamed_note(document, texts if texts != draft.texts else None)
    return Draft(document, texts, draft.secrets + len(secret.texts), warnings)


def _renamed_note(note: Document, new_texts: dict[str, str] | None) -> Document:
    """Recompute a masked note's digest and key, whose old values could confirm a guessed secret."""
    digest = note.digest if new_texts is None else sha256("\n\n".join(new_texts.values()))
    content = msgspec.json.encode(replace(note, key="", digest=digest), order="sorted")
    return replace(note, digest=digest, key=NOTE + sha256(content.decode())[:32])


def _with_masked_labels(labelled: Labelled, secret: Secret, purged: Blocklist) -> Labelled:
    data = rewrite_texts(msgspec.json.encode(labelled), label_mask(secret, purged))
    return msgspec.json.decode(data, type=type(labelled))
