"""`poimen up`: a server with its UI, and a runner that serves the deployments."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from memory_pipeline.errors import InputError
from memory_pipeline.launcher.address import announcing
from memory_pipeline.launcher.server import (
    PATIENCE,
    client_environment,
    local_server,
    server_right,
    service,
)


def serve(
    home: Path, port: int, on_ready: Callable[[str], None], check: Callable[[], None]
) -> None:
    """Run until interrupted, or until `check` raises.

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
            raise InputError(f"`poimen up` is running for this home already, at {running}.")
        services = []
        if not (api_url := os.environ.get("PREFECT_API_URL")):
            api_url, server = started.enter_context(local_server(home, port=port, ui=True))
            services.append(server)
        ready = home / "prefect" / "runner.ready"
        ready.unlink(missing_ok=True)
        module, env = (
            ["memory_pipeline.launcher.runner", str(ready)],
            client_environment(home, api_url),
        )
        runner = started.enter_context(service("runner", module, home, env))
        runner.wait_until(ready.exists)
        with announcing(home, api_url):
            on_ready(api_url)
            while True:
                time.sleep(0.5)
                check()
                for one in (*services, runner):
                    one.require_running()
