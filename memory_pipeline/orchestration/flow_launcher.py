"""Run the flows in this process, reporting to a Prefect server."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import yaml

from memory_pipeline.config.locations import project_root
from memory_pipeline.domain.errors import CheckFailedError, ServiceError, first_line
from memory_pipeline.orchestration.address import PrefectServer, when_stopped
from memory_pipeline.orchestration.environment import client_environment, restore_users_environment
from memory_pipeline.orchestration.server import server_for_flow
from memory_pipeline.system.progress import repeating
from memory_pipeline.workflow.engine.context import Engine
from memory_pipeline.workflow.state.run_log import Run

_SECONDS_BETWEEN_CHECKS = 2
_MISSES = 3
UNSERVED = "Holds the runs that were started from a terminal. `poimen up` serves it."
_STOPPED = "The Prefect server stopped. Nothing is lost: run the command again."


def declared_deployments() -> dict[str, dict[str, Any]]:
    """The deployments of `prefect.yaml`, by name."""
    declared = yaml.safe_load((project_root() / "prefect.yaml").read_bytes())
    return {one["name"]: {"pull": declared["pull"], **one} for one in declared["deployments"]}


@contextmanager
def connected(
    home: Path,
    *,
    prefer_up: bool,
    on_lost: Callable[[ServiceError], None],
    ui_port: int | None = None,
    on_ready: Callable[[PrefectServer], None] = lambda _: None,
) -> Iterator[str]:
    """Find or start a server for `run_flow`. Prefect reads its settings once, so use this once.

    If the server goes away, Prefect retries for minutes, and again at exit. So `on_lost` is then
    called from another thread, and should end the process.
    """
    with (
        server_for_flow(home, prefer_up=prefer_up, ui_port=ui_port) as server,
        _watched(server, on_lost),
    ):
        connect(home, server)
        sys.path.insert(0, str(project_root()))
        on_ready(server)
        with repeating(_lookout(server, on_lost), _SECONDS_BETWEEN_CHECKS):
            try:
                yield server.api
            finally:
                _flush()


def connect(home: Path, server: PrefectServer) -> None:
    """Point Prefect in this process at a server. Raises `ServiceError` unless it lets us in."""
    # The command reports errors in its own words. The server still gets every line.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    os.environ.update(client_environment(home, server))
    restore_users_environment()
    _require_answer(server)


def run_flow(name: str, **parameters: object) -> Any:
    """Run a deployment's flow to its end, and return its result."""
    return _flow(name)(**parameters)


def run_as_deployed(name: str, title: str, **parameters: object) -> None:
    """`run_flow`, as a run of its deployment: Prefect's UI has no Cancel button for any other."""
    from prefect import flow_engine, get_client
    from prefect.exceptions import ObjectNotFound
    from prefect.states import Pending

    flow = _flow(name)
    with get_client(sync_client=True) as client:
        try:
            id = client.read_deployment_by_name(f"{flow.name}/{name}").id
        except ObjectNotFound:
            id = client.create_deployment(client.create_flow(flow), name, description=UNSERVED)
        # No runner picks up a run that is pending already.
        run = client.create_flow_run_from_deployment(
            id, parameters=parameters, name=title, state=Pending()
        )
    flow_engine.run_flow(flow, flow_run=run, parameters=parameters)


def _flow(name: str) -> Any:
    file, _, function = declared_deployments()[name]["entrypoint"].partition(":")
    return getattr(import_module(file.removesuffix(".py").replace("/", ".")), function)


@contextmanager
def _watched(server: PrefectServer, on_lost: Callable[[ServiceError], None]) -> Iterator[None]:
    is_done = threading.Event()

    def stopped() -> None:
        if not is_done.is_set():
            on_lost(ServiceError(_STOPPED))

    when_stopped(server, stopped)
    try:
        yield
    finally:
        is_done.set()


def _require_answer(server: PrefectServer) -> None:
    from prefect import get_client
    from prefect.settings import temporary_settings

    try:
        with temporary_settings({"client.max_retries": 0}), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except Exception as error:
        cause = first_line(error).replace(server.api.rstrip("/"), server.public_api)
        remedy = "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING"
        raise ServiceError(
            f"Cannot use the Prefect server at {server.ui}: {cause}.\n"
            f"{'Restart `poimen up`' if server.is_ours else remedy}, or pass --no-flow."
        ) from error


def _lookout(server: PrefectServer, on_lost: Callable[[ServiceError], None]) -> Callable[[], None]:
    misses = 0

    def look() -> None:
        nonlocal misses
        try:
            _require_answer(server)
            misses = 0
        except ServiceError:
            misses += 1
        if misses == _MISSES:
            on_lost(ServiceError(_STOPPED))

    return look


def _flush() -> None:
    """Task runs and logs are sent in the background, and must arrive before a server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=30)
    APILogWorker.drain_all(timeout=30)


T = TypeVar("T")

HELD_ENGINE: ContextVar[Engine] = ContextVar("engine")
HELD_SKILL_RUN: ContextVar[Run] = ContextVar("run")


class UnfinishedError(CheckFailedError):
    """Fails a flow or a task in Prefect, for what the run's log has recorded already."""


@contextmanager
def holding(place: ContextVar[T], value: T) -> Iterator[None]:
    token = place.set(value)
    try:
        yield
    finally:
        place.reset(token)


def title_of(run: Run) -> str:
    return f"{run.project} {run.name}"


def run_as_flow(engine: Engine) -> None:
    with holding(HELD_ENGINE, engine):
        _run("workflow", engine.run)


def run_skill_as_flow(run: Run) -> None:
    with holding(HELD_SKILL_RUN, run):
        _run("skill", run)


def _run(deployment: str, run: Run) -> None:
    from prefect.exceptions import CancelledRun

    with suppress(UnfinishedError, CancelledRun):
        run_as_deployed(deployment, title_of(run), run=run.name, project=run.project)
