"""An embedder that runs on a Dask cluster. The client and the workers need the extra `dask`."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from operator import methodcaller
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import InputError, PoimenError, ServiceError, first_line
from memory_pipeline.embedding import Embedder, open_embedder
from memory_pipeline.system.progress import batched

if TYPE_CHECKING:  # An optional extra, imported on use.
    from distributed import Client, Future

_TEXTS_PER_TASK = 16
_SECONDS_BETWEEN_CHECKS = 1.0
_SCHEDULER_SECONDS = 10.0
_WORKERLESS_SECONDS = 30.0
_TASK_SECONDS = 600.0  # Longer than a model download, and than Dask's timeout for a worker.

_worker_embedders: dict[tuple[str, str], Embedder] = {}


class DaskEmbedder:
    """An embedder that sends texts to Dask workers, and counts tokens locally.

    It connects on first use. A cluster failure raises `ServiceError`, because falling back to local
    embedding would hide it.
    """

    batch_size = 2048
    """The number of texts that a caller should pass per call, to keep many workers busy."""

    def __init__(self, settings: Settings) -> None:
        if find_spec("distributed") is None:
            raise InputError(
                "The setting dask_address needs Poimen's extra `dask`. "
                "Install it with: pip install distributed"
            )
        self._settings = settings
        self._local = open_embedder(settings)
        self._client: Client | None = None
        self.name = self._local.name

    def window(self) -> int:
        return self._local.window()

    def count_tokens(self, text: str) -> int:
        return self._local.count_tokens(text)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        address = self._settings.dask_address
        try:
            client = self._client = self._client or _connect(address)
            tasks = [self._submit(client, part) for part in batched(texts, _TEXTS_PER_TASK)]
            return np.concatenate([_wait_for(client, task) for task in tasks])
        except Exception as error:
            self.close()
            raise ServiceError(
                f"Cannot embed on the Dask cluster at {address}: {_describe_error(error)}.\n"
                "Nothing is lost. Mend the cluster or unset dask_address, and run this again."
            ) from error

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(OSError):  # A scheduler that is gone need not be told.
                client.close(timeout=_SCHEDULER_SECONDS)

    def _submit(self, client: Client, texts: list[str]) -> Future[Any]:
        from toolz import pipe

        settings = self._settings
        call = methodcaller(
            embed_on_worker.__name__, version("poimen"), settings.model, settings.precision, texts
        )
        # The task imports this module by name. A pickled function would require Poimen on the
        # scheduler too, and a worker without Poimen would fail outside any task.
        return client.submit(pipe, __name__, import_module, call, key=f"embed-{uuid4().hex}")


def embed_on_worker(
    poimen: str, model: str, precision: Any, texts: list[str]
) -> NDArray[np.float32]:
    """Embed texts on a worker with the caller's model, ignoring the worker's own settings."""
    if (own := version("poimen")) != poimen:
        raise InputError(f"It has Poimen {own}, and this is {poimen}.")
    # One thread, since Dask runs a task per core. Only the first embedder ever loads the model.
    opened = open_embedder(Settings(model=model, precision=precision), threads=1)
    return _worker_embedders.setdefault((model, precision), opened).embed(texts)


def _connect(address: str) -> Client:
    from distributed import Client

    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # `embed` reports errors.
    return Client(address, timeout=_SCHEDULER_SECONDS, set_as_default=False, name="poimen")


def _wait_for(client: Client, task: Future[Any]) -> Any:
    """Wait for a task's result, with timeouts for the task and for a cluster without workers."""
    started = had_workers = time.monotonic()
    while not task.done():
        with suppress(TimeoutError):
            task.exception(timeout=_SECONDS_BETWEEN_CHECKS)  # Waits without fetching the result.
            break
        if client.sync(client.scheduler.ncores, callback_timeout=_SCHEDULER_SECONDS):
            had_workers = time.monotonic()
        # Dask reassigns a dead worker's tasks, but would wait forever for a worker to take them.
        if time.monotonic() - had_workers > _WORKERLESS_SECONDS:
            raise ServiceError(f"it has had no workers for {_WORKERLESS_SECONDS:.0f} seconds")
        if time.monotonic() - started > _TASK_SECONDS:
            raise ServiceError(f"a task has not finished in {_TASK_SECONDS:.0f} seconds")
    return task.result(timeout=_TASK_SECONDS)


def _describe_error(error: Exception) -> str:
    from distributed import KilledWorker

    match error:
        case ServiceError():
            return str(error)
        case PoimenError():
            return f"a worker cannot do the work. {first_line(error)}"
        case ImportError():
            return f"a worker lacks Poimen or a part of it ({first_line(error)})"
        case KilledWorker():
            return "its workers keep dying, perhaps for want of memory"
        case OSError() | CancelledError():
            return "its scheduler does not answer"
        case _:
            return first_line(error)
