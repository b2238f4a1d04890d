"""Do long work in a process of its own, where it holds neither the interpreter nor memory."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, TypeVar

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import PoimenError, RateLimitError, ServiceError
from memory_pipeline.embedding import open_embedder
from memory_pipeline.memory.facade import Memory, memory_from_stores
from memory_pipeline.memory.store import Store
from memory_pipeline.server.host import ProjectView

T = TypeVar("T")

_RUNNING, _ADMITTED = threading.Semaphore(2), threading.Semaphore(8)
"""One that waits for its turn holds a thread that other requests need."""


class _Order(NamedTuple):
    home: Path
    projects: list[str]
    settings: Settings
    caller: Caller


def apart(visit: ProjectView, chore: Callable[[Memory], T]) -> T:
    if not _ADMITTED.acquire(blocking=False):
        raise RateLimitError("Too many long tasks are waiting. Try again in 30 s.", 30)
    try:
        with _RUNNING:
            return _in_a_process(visit, chore)
    finally:
        _ADMITTED.release()


def _in_a_process(visit: ProjectView, chore: Callable[[Memory], T]) -> T:
    store, spawning = visit.store, multiprocessing.get_context("spawn")
    order = _Order(store.home, [one.project for one in visit.stores], store.settings, store.caller)
    ours, theirs = spawning.Pipe()
    process = spawning.Process(target=_work, args=(order, chore, theirs), daemon=True)
    with ours:
        with theirs:
            process.start()
        try:
            outcome: T | PoimenError = ours.recv()
        except EOFError:
            raise ServiceError("The work was cut short, and lost nothing. Try again.") from None
        finally:
            process.join()
    if isinstance(outcome, PoimenError):
        raise outcome
    return outcome


def _work(order: _Order, chore: Callable[[Memory], object], server: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which lets this end.
    threading.Thread(target=_end_with, args=(server,), daemon=True).start()
    os.nice(10)
    embedder = open_embedder(order.settings)
    stores = [Store(order.home, name, order.settings, embedder) for name in order.projects]
    try:
        with memory_from_stores([store.used_by(order.caller) for store in stores]) as memory:
            outcome = chore(memory)
    except PoimenError as error:
        outcome = error
    server.send(outcome)


def _end_with(server: Connection) -> None:
    """The server sends nothing, so there is something to read only once it is gone."""
    server.poll(None)
    os._exit(1)
