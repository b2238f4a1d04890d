"""The entries of skills registries that serve a tool."""

from collections.abc import Iterator, Sequence

from memory_pipeline.domain.records import ENTRY, Document
from memory_pipeline.index import Catalog
from memory_pipeline.memory.lessons.results import ContextItem
from memory_pipeline.memory.store import Store
from memory_pipeline.system.text import clean


def skills_for(stores: Sequence[Store], tool: str) -> Iterator[ContextItem]:
    """Found by name and not by search, so that none is missed, with or without a model."""
    name = _folded(clean(tool))
    for store in stores:
        with stores[0].answering() as own, store.answering() as index:
            items = [
                ContextItem(id, stored.text, skill.source, store.project, skill.level, 1.0)
                for skill in _skills(index.catalog)
                if name in map(_folded, skill.meta.get("tools", ()))
                for id in skill.record_ids()
                if (stored := index.catalog.record(id))
                and not (stored.hidden or own.catalog.hidden(id))
            ]
        yield from items


def _skills(catalog: Catalog) -> list[Document]:
    keys = (key for key in catalog.files_within("stdin:", "/") if f"{ENTRY}skill:" in key)
    return sorted(filter(None, map(catalog.document, keys)), key=lambda one: (one.source, one.key))


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())
