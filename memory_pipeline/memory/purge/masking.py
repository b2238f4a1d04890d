"""Take purged texts out of what is about to be stored: files, notes, roots and taught lessons."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from memory_pipeline.domain.codec import TextRewriter, rewrite_texts
from memory_pipeline.domain.lessons import lesson_id
from memory_pipeline.domain.records import ID_LENGTH, NOTE, Document, Root, record_id, sha256
from memory_pipeline.index import Catalog
from memory_pipeline.memory.purge.secret import PURGE_MARK, Secret, strings_in
from memory_pipeline.memory.purge.tombstones import Blocklist, load_blocklist
from memory_pipeline.memory.store import Store
from memory_pipeline.sources.documents import Draft

Labelled = TypeVar("Labelled", Document, Root)

_SEAM = 1000


def draft_filter(store: Store) -> Callable[[Draft], Draft]:
    """Return a function that masks the project's purged texts in a draft."""
    purged = load_blocklist(store)

    def cleaned(draft: Draft) -> Draft:
        if not (purged and (found := purged.texts_in(_texts_of(draft)))):
            return draft
        with store.reading(touch=False) as index:
            return _cleaned(draft, Secret(found), purged, index.catalog)

    return cleaned


def masked_roots(store: Store, roots: list[Root]) -> list[Root]:
    if not (purged := load_blocklist(store)):
        return roots
    secret = Secret(purged.texts_in(strings_in(msgspec.json.encode(roots))))
    return [_with_masked_labels(root, secret, purged) for root in roots]


def masked_lesson(store: Store, catalog: Catalog, evidence: str, fix: str) -> tuple[str, str]:
    """A lesson that was itself purged keeps its words, by which it stays out or is restored."""
    purged, id = load_blocklist(store), lesson_id(evidence, fix)
    if id in purged.records or catalog.hidden(id) == "purged":
        return evidence, fix
    secret = Secret(purged.texts_in([evidence, fix]))
    return secret.masked_text(evidence), secret.masked_text(fix)


def label_mask(secret: Secret, purged: Blocklist) -> TextRewriter:
    """Two files whose names differ only in a secret must stay two, and each must keep its key."""

    def tagged(found: bytes) -> str:
        return PURGE_MARK + purged.tag(found.decode(errors="replace"))

    def masked(field: str, text: str) -> str:
        if field == "key":
            return secret.masked(text.encode(), tagged).decode(errors="replace")
        return text if field in ("id", "digest") else secret.masked_text(text)

    return masked


def _texts_of(draft: Draft) -> Iterator[str]:
    """Yield its labels, its texts, and the seams at which chunking may have cut a secret."""
    yield from {*strings_in(msgspec.json.encode(draft.document))}
    yield from draft.texts.values()
    for first, second in pairwise(draft.texts.values()):
        yield from (first[-_SEAM:] + joint + second[:_SEAM] for joint in ("", " "))


def _cleaned(draft: Draft, secret: Secret, purged: Blocklist, catalog: Catalog) -> Draft:
    document = _with_masked_labels(draft.document, secret, purged)
    note_id = "" if document.path else document.digest[:ID_LENGTH]
    if note_id in purged.records or catalog.hidden(note_id) == "purged":
        return replace(draft, document=document)  # It stays out by its id, or was restored.
    new_texts = _masked_texts(draft.texts, secret)
    chunks, texts, warnings = [], {}, list(draft.warnings)
    for chunk in document.chunks:
        if catalog.hidden(chunk.id) == "purged":
            warnings.append(
                f"the text at line {chunk.lines[0]} was purged; take it out of the file too"
            )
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


def _masked_texts(texts: dict[str, str], secret: Secret) -> dict[str, str]:
    pieces = [secret.masked_text(text) for text in texts.values()]
    return dict(zip(texts, secret.masked_pieces(pieces), strict=True))


def _renamed_note(note: Document, new_texts: dict[str, str] | None) -> Document:
    """A note's digest and key are fast hashes, by which a guess at the secret could be checked."""
    digest = note.digest if new_texts is None else sha256("\n\n".join(new_texts.values()))
    content = msgspec.json.encode(replace(note, key="", digest=digest), order="sorted")
    return replace(note, digest=digest, key=NOTE + sha256(content.decode())[:32])


def _with_masked_labels(labelled: Labelled, secret: Secret, purged: Blocklist) -> Labelled:
    data = rewrite_texts(msgspec.json.encode(labelled), label_mask(secret, purged))
    return msgspec.json.decode(data, type=type(labelled))
