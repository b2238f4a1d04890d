"""A real Prefect server on loopback, with its data inside the home."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from memory_pipeline.errors import ServiceError, disk_faults
from memory_pipeline.files import locked, make_private, private_opener
from memory_pipeline.launcher.address import running_api
from memory_pipeline.locations import project_root
from memory_pipeline.processes import tethered

HOST = "127.0.0.1"
PATIENCE = 90
_START_SECONDS = 180


@contextmanager
def some_server(home: Path, *, prefer_up: bool, ui_port: int | None = None) -> Iterator[str]:
    """The API for a flow: `PREFECT_API_URL`, this home's `poimen up`, or one for the block.

    A workflow may keep the home's server for hours. A second flow then gets a scratch one.
    """
    if chosen := (prefer_up and running_api(home)) or os.environ.get("PREFECT_API_URL"):
        yield chosen
        return
    with ExitStack() as held:
        try:
            patience = PATIENCE if ui_port is None else 0
            running, folder = held.enter_context(server_right(home, patience)), home
        except TimeoutError:
            running, folder = None, Path(held.enter_context(TemporaryDirectory(prefix="poimen-")))
        if not running:
            server = local_server(folder, port=ui_port or 0, ui=ui_port is not None)
            running, _ = held.enter_context(server)
        yield running


@contextmanager
def server_right(home: Path, patience: float) -> Iterator[str | None]:
    """The right to start this home's one server, or else the API of the `poimen up` that has it.

    A server that was started for a single flow is not shared, since it may end at any time. Raises
    `TimeoutError` if it outlasts the patience.
    """
    with ExitStack() as right:
        end = time.monotonic() + patience
        while not (running := running_api(home)):
            with disk_faults(), suppress(BlockingIOError):
                right.enter_context(locked(home / "prefect" / "server.lock", wait=False))
                break
            if time.monotonic() > end:
                raise TimeoutError
            time.sleep(0.2)
        yield running


@contextmanager
def local_server(home: Path, *, port: int, ui: bool) -> Iterator[tuple[str, "Service"]]:
    """Run a server for the length of the block, on a free port if this one is 0 or taken."""
    port = _free_port(port)
    api_url = f"http://{HOST}:{port}/api"
    env = client_environment(home, api_url) | {
        # Whoever reaches the server can run code, so pages of other origins may not.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port},http://localhost:{port}",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "prefect" / "ui"),
        "PREFECT_SERVER_UI_API_URL": api_url,
    }
    command = ["prefect", "server", "start", f"--host={HOST}", f"--port={port}"]
    with service("server", [*command, "--ui" if ui else "--no-ui"], home, env) as running:
        running.wait_until(lambda: _answers(port))
        yield api_url, running


def client_environment(home: Path, api_url: str) -> dict[str, str]:
    """The variables under which flows run on this home and report to that API."""
    env = {"POIMEN_HOME": str(home), "PREFECT_API_URL": api_url}
    if api_url != os.environ.get("PREFECT_API_URL"):
        env["PREFECT_HOME"] = str(make_private(home / "prefect"))
        proxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        env["no_proxy"] = env["NO_PROXY"] = f"{proxied},{HOST}" if proxied else HOST
        if password := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
            env["PREFECT_API_AUTH_STRING"] = password
    return env


class Service:
    """A Python module that runs beside us, with its output in a file."""

    def __init__(self, name: str, process: subprocess.Popen[bytes], output: Path) -> None:
        self._name, self._process, self._output = name, process, output

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise ServiceError(f"Prefect's {self._name} stopped. Its output is in {self._output}.")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise ServiceError(f"Prefect's {self._name} did not start. See {self._output}.")
            time.sleep(0.1)


@contextmanager
def service(
    name: str, module: Sequence[str], home: Path, env: Mapping[str, str]
) -> Iterator[Service]:
    path = make_private(home / "prefect") / f"{name}.log"
    with (
        open(path, "wb", opener=private_opener) as output,
        tethered(
            [sys.executable, "-m", *module],
            env={**os.environ, **env},
            cwd=project_root(),
            output=output,
        ) as process,
    ):
        yield Service(name, process, path)


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server((HOST, wanted)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        if wanted:
            return _free_port(0)
        raise ServiceError(f"Cannot listen on {HOST}: {error.strerror}.") from error


def _answers(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
