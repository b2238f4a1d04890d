"""Run long operations in a child process, to spare the server's GIL and memory."""

import multiprocessing
import os
import signal
import threading
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import PoimenError, RateLimitError, ServiceError
from memory_pipeline.embedding import open_embedder
from memory_pipeline.memory.operations import Operation, Stores
from memory_pipeline.memory.store import Store

MAX_RUNNING_JOBS = 2
MAX_QUEUED_JOBS = 6  # Each queued job holds a request thread.

_running = threading.Semaphore(MAX_RUNNING_JOBS)
_admitted = threading.Semaphore(MAX_RUNNING_JOBS + MAX_QUEUED_JOBS)


class _Job(NamedTuple):
    operation: Operation[Any]
    home: Path
    projects: list[str]
    settings: Settings
    caller: Caller


def run_in_background(operation: Operation[Any], stores: Stores) -> object:
    """Run an operation in a child process and wait for its result. Refuse if the queue is full."""
    if not _admitted.acquire(blocking=False):
        raise RateLimitError("Too many long tasks are waiting. Try again in 30 s.", 30)
    own, projects = stores[0], [store.project for store in stores]
    try:
        with _running:
            return _spawn(_Job(operation, own.home, projects, own.settings, own.caller))
    finally:
        _admitted.release()


def _spawn(job: _Job) -> object:
    context = multiprocessing.get_context("spawn")
    parent_end, child_end = context.Pipe()
    process = context.Process(target=_run_job, args=(job, child_end), daemon=True)
    with parent_end:
        with child_end:
            process.start()
        try:
            outcome = parent_end.recv()
        except EOFError:
            raise ServiceError("The work was cut short, and lost nothing. Try again.") from None
        finally:
            process.join()
    if isinstance(outcome, PoimenError):
        raise outcome
    return outcome


def _run_job(job: _Job, server: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the server lets its jobs finish.
    threading.Thread(target=_exit_with_server, args=(server,), daemon=True).start()
    os.nice(10)
    embedder = open_embedder(job.settings)
    stores = [Store(job.home, name, job.settings, embedder) for name in job.projects]
    try:
        with ExitStack() as opened:
            views = [opened.enter_context(closing(store.used_by(job.caller))) for store in stores]
            outcome = job.operation.serve(views)
    except PoimenError as error:
        outcome = error
    server.send(outcome)


def _exit_with_server(server: Connection) -> None:
    # The server sends nothing, so the pipe becomes readable only when the server has gone.
    server.poll(None)
    os._exit(1)
