"""`poimen up`: a server with its UI, and a runner that serves the deployments."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from memory_pipeline.domain.errors import InputError
from memory_pipeline.orchestration.address import Server, announcing_up, named_server, up_server
from memory_pipeline.orchestration.environment import client_environment
from memory_pipeline.orchestration.server import PATIENCE, local_server, server_right, service


def require_not_up(home: Path) -> None:
    if running := up_server(home):
        raise _already_up(running)


def serve(
    home: Path,
    port: int,
    on_ready: Callable[[Server, list[str]], None],
    check: Callable[[], None],
) -> None:
    """Run until interrupted, or until `check` raises. `on_ready` is also given the warnings.

    With `PREFECT_API_URL`, the deployments go to that server.
    """
    with ExitStack() as started:
        try:
            running = started.enter_context(server_right(home, PATIENCE))
        except TimeoutError as error:
            raise InputError(
                "A run is using this home's Prefect server. Wait for it, or pause it."
            ) from error
        if running:
            raise _already_up(running)
        services = []
        if not (server := named_server(home)):
            server, process = started.enter_context(local_server(home, port=port, ui=True))
            services.append(process)
        ready = home / "prefect" / "runner.ready"
        ready.unlink(missing_ok=True)
        module = [
            "memory_pipeline.orchestration.runner",
            str(ready),
            "own" if server.is_ours else "any",
        ]
        runner = started.enter_context(
            service("runner", module, home, client_environment(home, server))
        )
        runner.wait_until(ready.exists)
        outcome = json.loads(ready.read_bytes())
        if "refusal" in outcome:
            raise InputError(outcome["refusal"])
        with announcing_up(home, server):
            on_ready(server, outcome["warnings"])
            while True:
                time.sleep(0.5)
                check()
                for process in (*services, runner):
                    process.require_running()


def _already_up(server: Server) -> InputError:
    return InputError(f"`poimen up` is running for this home already, at {server.public_api}.")
