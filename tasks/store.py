"""The store that a flow hands to its tasks."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from memory_pipeline.config.locations import find_home
from memory_pipeline.config.settings import load_settings
from memory_pipeline.embedding.dask import DaskEmbedder
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.store_factory import open_store


@contextmanager
def flow_store(project: str) -> Iterator[Store]:
    """Open a project's store, which embeds on the Dask cluster if the settings name one."""
    settings = load_settings(find_home())
    with ExitStack() as opened:
        embedder = None
        if settings.dask_address:
            embedder = opened.enter_context(closing(DaskEmbedder(settings)))
        yield opened.enter_context(closing(open_store(project=project, embedder=embedder)))
