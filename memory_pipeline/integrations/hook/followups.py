"""The work that follows a hook's reply: learning from actions, and syncing with a team server.

A hook only queues work in the spool, a folder. The resident process does it, or else a fork.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from memory_pipeline.config.locations import hook_folder
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import AccessError, AuthenticationError
from memory_pipeline.embedding import is_downloaded_default
from memory_pipeline.integrations.hook.diagnostics import log_fault
from memory_pipeline.memory.capture.spool import Spool
from memory_pipeline.memory.store_factory import open_store, open_stores

_OVERDUE_SECONDS = 30


def has_pending_work(home: Path) -> bool:
    spool = Spool(hook_folder(home))
    return bool(spool.untried() or spool.sync_requests())


def has_lessons_to_learn(home: Path) -> bool:
    """Return whether this home has queued commands or edits to learn from, and no team server."""
    return not load_settings(home).url and bool(Spool(home).untried())


def is_overdue(home: Path) -> bool:
    """Return whether queued work has waited so long that the resident process seems stuck."""
    return Spool(hook_folder(home)).seconds_waited() > _OVERDUE_SECONDS


def learn_and_exchange(home: Path, *, wait: bool = True) -> set[str]:
    """Learn from queued actions, and sync with any team server. Return the projects to embed."""
    # Imported late, here and below: a hook with no resident process answers without these.
    from memory_pipeline.memory.capture.spool_consumer import consume_spool

    spool = Spool(hook_folder(home))
    if not wait and spool.is_being_consumed():  # Another process is doing the work.
        return set()
    with _warnings_as_faults():
        drained = consume_spool(home)
        for fault in drained.faults.values():
            log_fault(fault)
        if not load_settings(home).url:
            return drained.gained
        _sync_with_server(home, {*spool.take_sync_requests(), *drained.gained})
    return set()


def embed(home: Path, project: str) -> None:
    """Embed a few of a project's new passages now, if it uses the downloaded default model."""
    from memory_pipeline.memory.ingest.vectors import MAX_INLINE_EMBEDS, embed_pending

    with closing(open_store(home, project)) as store:
        if is_downloaded_default(store.settings):
            embed_pending(store, MAX_INLINE_EMBEDS)


def _sync_with_server(home: Path, projects: Iterable[str]) -> None:
    """Sync each project's lessons with the team server, skipping those that it refuses."""
    from memory_pipeline.remote.backend import RemoteBackend
    from memory_pipeline.remote.project_names import agree_on_names

    for project in projects:
        agree_on_names(home, load_settings(home), project)
        with ExitStack() as opened:
            caches = [opened.enter_context(closing(cache)) for cache in open_stores(home, project)]
            try:
                RemoteBackend(caches).sync(force=True)
            except AuthenticationError:
                raise
            except AccessError:
                continue


class _FaultHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" {record.exc_info[1]!r}" if record.exc_info else ""
        log_fault(RuntimeWarning(record.getMessage() + cause))


@contextmanager
def _warnings_as_faults() -> Iterator[None]:
    """Within the block, write Poimen's logged warnings to the hook's fault log."""
    logger = logging.getLogger("poimen")
    logger.addHandler(handler := _FaultHandler())
    try:
        yield
    finally:
        logger.removeHandler(handler)
