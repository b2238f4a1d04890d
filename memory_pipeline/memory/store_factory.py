import os
from contextlib import suppress

from memory_pipeline.config.locations import find_home, find_project, named_project
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import StoreError
from memory_pipeline.embedding import Embedder, open_embedder
from memory_pipeline.memory.store import Store

PathLike = str | os.PathLike[str]


def open_store(
    home: PathLike | None = None, project: str | None = None, embedder: Embedder | None = None
) -> Store:
    """A store of the home itself, whatever server the settings name."""
    folder = find_home(home)
    settings = load_settings(folder)
    name = find_project(project, home=folder)
    return with_inheritance(Store(folder, name, settings, embedder or open_embedder(settings)))


def open_stores(
    home: PathLike | None = None, project: str | None = None, embedder: Embedder | None = None
) -> list[Store]:
    """What a project reads: its own store, and then that of `global`. A client's are caches."""
    folder = find_home(home)
    settings = load_settings(folder)
    own = find_project(project, home=folder)
    if settings.url and named_project(project) is None:
        from memory_pipeline.remote.project_names import agree_on_names

        agree_on_names(folder, settings, own)
        own = find_project(home=folder)
    names = dict.fromkeys([own, GLOBAL])
    if settings.url:
        from memory_pipeline.remote.cache import ClientCache

        return [ClientCache(folder, name, settings) for name in names]
    embedder = embedder or open_embedder(settings)
    stores = [Store(folder, name, settings, embedder) for name in names]
    return [with_inheritance(stores[0]), *stores[1:]]


def with_inheritance(store: Store) -> Store:
    """Give a project what its repositories had stored elsewhere, if that has yet to be done."""
    for split in store.registry().splits():
        if split["project"] == store.project and not split["is_copied"]:
            from memory_pipeline.memory.admin.splits import copy_split

            with suppress(StoreError):  # A later command tries again, and `status` tells.
                copy_split(store, split)
    return store
