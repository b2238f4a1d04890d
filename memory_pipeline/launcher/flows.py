"""Run the flows in this process, reporting to a Prefect server."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from memory_pipeline.errors import ServiceError, first_line
from memory_pipeline.launcher.server import client_environment, some_server
from memory_pipeline.locations import project_root
from memory_pipeline.progress import repeating

_SECONDS_BETWEEN_CHECKS = 2
_MISSES = 3
_UNSERVED = "Holds the runs that were started from a terminal. `poimen up` serves it."


def deployments() -> dict[str, dict[str, Any]]:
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
) -> Iterator[str]:
    """Find or start a server for `run_flow`. Prefect reads its settings once, so use this once.

    If the server goes away, Prefect retries for minutes, and again at exit. So `on_lost` is then
    called from another thread, and should end the process.
    """
    with some_server(home, prefer_up=prefer_up, ui_port=ui_port) as api_url:
        os.environ.update(client_environment(home, api_url))
        # The command reports errors in its own words. The server still gets every line.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
        sys.path.insert(0, str(project_root()))
        _require_answer(api_url)
        with repeating(_lookout(api_url, on_lost), _SECONDS_BETWEEN_CHECKS):
            try:
                yield api_url
            finally:
                _flush()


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
            id = client.create_deployment(client.create_flow(flow), name, description=_UNSERVED)
        # No runner picks up a run that is pending already.
        run = client.create_flow_run_from_deployment(
            id, parameters=parameters, name=title, state=Pending()
        )
    flow_engine.run_flow(flow, flow_run=run, parameters=parameters)


def _flow(name: str) -> Any:
    file, _, function = deployments()[name]["entrypoint"].partition(":")
    return getattr(import_module(file.removesuffix(".py").replace("/", ".")), function)


def _require_answer(api_url: str) -> None:
    from prefect import get_client
    from prefect.settings import temporary_settings

    with temporary_settings({"client.max_retries": 0}), get_client(sync_client=True) as client:
        try:
            client.read_flows(limit=1)
        except Exception as error:
            address = urlsplit(api_url).netloc.rpartition("@")[2] or api_url
            raise ServiceError(
                f"Cannot use the Prefect server at {address}: {first_line(error)}.\n"
                "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING, or pass --no-flow."
            ) from error


def _lookout(api_url: str, on_lost: Callable[[ServiceError], None]) -> Callable[[], None]:
    misses = 0

    def look() -> None:
        nonlocal misses
        try:
            _require_answer(api_url)
            misses = 0
        except ServiceError:
            misses += 1
        if misses == _MISSES:
            message = "The Prefect server stopped. Nothing is lost: run the command again."
            on_lost(ServiceError(message))

    return look


def _flush() -> None:
    """Task runs and logs are sent in the background, and must arrive before a server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=30)
    APILogWorker.drain_all(timeout=30)
