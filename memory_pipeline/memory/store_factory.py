"""Open a project's stores: those of the home itself, or a client's caches."""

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
    """Open a project's store in the home itself, even if the settings name a server."""
    folder = find_home(home)
    settings = load_settings(folder)
    name = find_project(project, home=folder)
    return _copy_pending_splits(Store(folder, name, settings, embedder or open_embedder(settings)))


def open_stores(
    home: PathLike | None = None, project: str | None = None, embedder: Embedder | None = None
) -> list[Store]:
    """Open a project's store and that of `global`. For a client, these are its caches."""
    folder = find_home(home)
    settings = load_settings(folder)
    own = find_project(project, home=folder)
    if settings.url and named_project(project) is None:
        # Imported here, so that only a client loads the HTTP client.
        from memory_pipeline.remote.project_names import agree_on_names

        agree_on_names(folder, settings, own)
        own = find_project(home=folder)
    names = dict.fromkeys([own, GLOBAL])
    if settings.url:
        from memory_pipeline.remote.cache import ClientCache

        return [ClientCache(folder, name, settings) for name in names]
    embedder = embedder or open_embedder(settings)
    stores = [Store(folder, name, settings, embedder) for name in names]
    return [_copy_pending_splits(stores[0]), *stores[1:]]


def _copy_pending_splits(store: Store) -> Store:
    """Copy into a store what its repositories had stored under another project's name."""
    for split in store.registry().splits():
        if split["project"] == store.project and not split["is_copied"]:
            from memory_pipeline.memory.admin.splits import copy_split

            with suppress(StoreError):  # A later command tries again, and `status` warns.
                copy_split(store, split)
    return store
