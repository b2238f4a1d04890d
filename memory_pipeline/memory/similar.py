"""Find what a new note may be another wording, or a later version, of."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from memory_pipeline.domain.lessons import LESSON, SUMMARY
from memory_pipeline.domain.records import ID_LENGTH, passage, sha256
from memory_pipeline.index import Catalog, Filter, Index, Passage
from memory_pipeline.index.bm25_terms import passage_terms
from memory_pipeline.memory.results import Similar
from memory_pipeline.sources.documents import Draft

_NEAR = 0.8
"""The cosine from which the default model's texts are mostly about the same fact."""

_MOST = 3
_CANDIDATES = 12
_MOST_CHUNKS = 32
_REPLACEABLE = Filter(("L1", "L2"))

MOST_SCANNED = 20_000
"""Among more passages, a scan of all vectors would make an `add` slower as the project grows."""
_MOST_MATCHED = 500


def near_duplicates(note: Draft, index: Index) -> list[Similar]:
    """The nearest first. The note's stored vectors are used, so without them there are none."""
    places = note.document.occurrences()
    if len(places) > _MOST_CHUNKS:
        return []
    passages = (passage(place.title, note.texts[place.record]) for place in places)
    texts = {sha256(text): text for text in passages}
    scores: dict[str, float] = {}
    records: dict[str, list[str]] = {}
    for key, stored in index.vectors(list(texts)).items():
        vector = np.frombuffer(stored, "<f4")
        best: dict[str, float] = {}
        for found in _neighbours(texts[key], vector, index):
            cosine = float(np.frombuffer(found.vector, "<f4") @ vector) if found.vector else 0
            for id, parts in _wholes(found.record, index.catalog):
                records[id] = parts
                # One chunk that is alike does not make a long note a duplicate.
                best[id] = max(best.get(id, 0), cosine / max(len(parts), len(places)))
        scores |= {id: scores.get(id, 0) + share for id, share in best.items()}
    scores.pop(note.document.digest[:ID_LENGTH], None)
    return [
        Similar(id, _text(records[id], index.catalog), round(score, 4), _file(id, index.catalog))
        for id, score in sorted(scores.items(), key=lambda pair: -pair[1])[:_MOST]
        if score >= _NEAR
    ]


def _neighbours(text: str, vector: NDArray[np.float32], index: Index) -> list[Passage]:
    """The nearest passages or, in a large project, those that share the text's rarest terms."""
    if index.size().passages <= MOST_SCANNED:
        return index.finder.nearest(vector, _REPLACEABLE, _CANDIDATES)
    terms = list(dict.fromkeys(passage_terms("", text)))
    held = index.finder.frequencies(terms, most=_MOST_MATCHED)
    shared = sorted((term for term in held if held[term] > 1), key=held.__getitem__)
    affordable = sum(total <= _MOST_MATCHED for total in accumulate(map(held.__getitem__, shared)))
    return index.finder.matching(shared[:affordable], _REPLACEABLE, _CANDIDATES)


def _wholes(record: str, catalog: Catalog) -> Iterator[tuple[str, list[str]]]:
    """What may be superseded in a record's name: itself, or a long note. Each with its records."""
    stored = catalog.record(record)
    for place in stored.occurrences if stored else ():
        if _REPLACEABLE.admits(place) and not place.document.startswith((LESSON, SUMMARY)):
            document = catalog.document(place.document)
            if document and (id := document.own_id()):
                yield id, document.record_ids()
            else:
                yield record, [record]


def _text(records: list[str], catalog: Catalog) -> str:
    return "\n\n".join(stored.text for stored in map(catalog.record, records) if stored)


def _file(id: str, catalog: Catalog) -> str | None:
    stored = catalog.record(id)
    documents = (
        catalog.document(place.document) for place in (stored.occurrences if stored else ())
    )
    return next((document.path for document in documents if document and document.path), None)
