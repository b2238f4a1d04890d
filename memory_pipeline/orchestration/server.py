"""Start a local Prefect server, for a single flow or with a runner for `poimen up`.

The server listens on loopback, and keeps its data inside the home.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from memory_pipeline.config.locations import project_root
from memory_pipeline.domain.errors import InputError, ServiceError, disk_faults
from memory_pipeline.orchestration import address
from memory_pipeline.orchestration.address import PrefectServer, named_server, own_server, up_server
from memory_pipeline.orchestration.environment import client_environment
from memory_pipeline.system.files import locked, make_private_folder, private_opener
from memory_pipeline.system.http.client import fetch
from memory_pipeline.system.processes import run_with_watchdog

T = TypeVar("T")

_LOCK_WAIT_SECONDS = 90
_START_SECONDS, _STOP_SECONDS = 180, 20


class Service:
    """A child process that runs a Python module, with its output in a log file."""

    def __init__(self, name: str, process: subprocess.Popen[bytes], output: Path) -> None:
        self._name, self._process, self._output = name, process, output

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise ServiceError(f"Prefect's {self._name} stopped. Its output is in {self._output}.")

    def wait_until(self, ready: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + _START_SECONDS
        while not (found := ready()):
            self.require_running()
            if time.monotonic() > deadline:
                raise ServiceError(f"Prefect's {self._name} did not start. See {self._output}.")
            time.sleep(0.1)
        return found


def serve(
    home: Path,
    port: int,
    on_ready: Callable[[PrefectServer, list[str]], None],
    check: Callable[[], None],
) -> None:
    """Run `poimen up`'s server and runner until interrupted, or until `check` raises.

    `on_ready` gets the server and any warnings. With `PREFECT_API_URL`, that server is used.
    """
    with ExitStack() as started:
        try:
            running = started.enter_context(server_lock(home, _LOCK_WAIT_SECONDS))
        except TimeoutError as error:
            raise InputError(
                "A run is using this home's Prefect server. Wait for it, or pause it. "
                "If a `poimen up` from before an upgrade is still running, stop it."
            ) from error
        if running:
            raise _already_up(running)
        services = []
        if not (server := named_server(home)):
            server, process = started.enter_context(local_server(home, port=port, ui=True))
            services.append(process)
        ready = home / "prefect" / "runner.ready"
        ready.unlink(missing_ok=True)
        module = "memory_pipeline.orchestration.deployment_runner"
        command = [module, str(ready), "own" if server.is_ours else "any"]
        env = client_environment(home, server)
        runner = started.enter_context(service("runner", command, home, env))
        runner.wait_until(ready.exists)
        outcome = json.loads(ready.read_bytes())
        if "refusal" in outcome:
            raise InputError(outcome["refusal"])
        with address.announcing_up(home, server):
            on_ready(server, outcome["warnings"])
            while True:
                time.sleep(0.5)
                check()
                for process in (*services, runner):
                    process.require_running()


def require_not_up(home: Path) -> None:
    if running := up_server(home):
        raise _already_up(running)


@contextmanager
def server_for_flow(
    home: Path, *, prefer_up: bool, ui_port: int | None = None
) -> Iterator[PrefectServer]:
    """Yield a server for a flow: `PREFECT_API_URL`, `poimen up`'s, or one started for the block."""
    # A workflow may keep the home's server for hours. A second flow then gets a temporary one.
    if chosen := (prefer_up and up_server(home)) or named_server(home):
        yield chosen
        return
    with ExitStack() as held:
        try:
            patience = _LOCK_WAIT_SECONDS if ui_port is None else 0
            running, folder = held.enter_context(server_lock(home, patience)), home
        except TimeoutError:
            running, folder = None, Path(held.enter_context(TemporaryDirectory(prefix="poimen-")))
        if not running:
            server = local_server(folder, port=ui_port or 0, ui=ui_port is not None)
            running, _ = held.enter_context(server)
        yield running


@contextmanager
def server_lock(home: Path, patience: float) -> Iterator[PrefectServer | None]:
    """Lock the right to start this home's server, or yield `poimen up`'s server if it runs.

    A server that was started for a single flow is not shared, since it may end at any time. Raise
    `TimeoutError` if the lock is still taken after `patience` seconds.
    """
    with ExitStack() as right:
        end = time.monotonic() + patience
        while not (running := up_server(home)):
            with disk_faults(), suppress(BlockingIOError):
                right.enter_context(locked(home / "prefect" / "server.lock", wait=False))
                break
            if time.monotonic() > end:
                raise TimeoutError
            time.sleep(0.2)
        yield running


@contextmanager
def local_server(home: Path, *, port: int, ui: bool) -> Iterator[tuple[PrefectServer, Service]]:
    """Run a server for the length of the block, on a free port if this one is 0 or taken."""
    _wait_for_previous_server(home)
    module = ["memory_pipeline.orchestration.server_process", str(home / "prefect"), str(port)]
    with service("server", module, home, {"PREFECT_SERVER_UI_ENABLED": str(ui)}) as running:
        server = running.wait_until(lambda: own_server(home))
        running.wait_until(lambda: _answers(server))
        yield server, running


@contextmanager
def service(
    name: str, module: Sequence[str], home: Path, env: Mapping[str, str]
) -> Iterator[Service]:
    """Run a Python module in a child process for the duration of the block."""
    path = make_private_folder(home / "prefect") / f"{name}.log"
    command, env = [sys.executable, "-m", *module], {**os.environ, **env}
    with (
        open(path, "wb", opener=private_opener) as output,
        run_with_watchdog(command, env=env, cwd=project_root(), output=output) as process,
    ):
        yield Service(name, process, path)


def _wait_for_previous_server(home: Path) -> None:
    """Wait for a killed command's server to stop, since it still has the database open."""
    deadline = time.monotonic() + _STOP_SECONDS
    while predecessor := own_server(home):
        if time.monotonic() > deadline:
            raise ServiceError(
                f"An earlier Prefect server of this home is still at {predecessor.ui}. "
                "End the process that listens there, and try again."
            )
        time.sleep(0.1)


def _answers(server: PrefectServer) -> bool:
    try:
        return fetch("GET", f"{server.api}/health", headers={}, timeout=5).status == 200
    except ConnectionError:
        return False


def _already_up(server: PrefectServer) -> InputError:
    return InputError(f"`poimen up` is running for this home already, at {server.public_api}.")
