"""`poimen up`."""

from contextlib import suppress
from logging import Handler
from pathlib import Path
from uuid import uuid4

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.errors import disk_faults
from memory_pipeline.files import make_private
from memory_pipeline.locations import GLOBAL, find_home, find_project
from memory_pipeline.settings import load_settings

_LOG_BYTES = 10 << 20


@command(example="poimen up --port 4200")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Prefect's port. Default: 4200, or a free one."
)
def up(port: int | None, project: str | None) -> None:
    """Serve the console, the memory API, and Prefect with its deployments, until Ctrl-C.

    Meanwhile `mem learn FOLDER` and `mem rebuild` run as flows, and every project is reindexed
    nightly. This is the start of a node, so its `node.start` Skills are launched.
    """
    from memory_pipeline.launcher.flows import deployments
    from memory_pipeline.launcher.up import serve
    from memory_pipeline.server.running import listen, serving
    from memory_pipeline.workflow.requests import start_node

    def announce(api_url: str) -> None:
        ui_url, names = api_url.rstrip("/").removesuffix("/api"), list(deployments())
        link = memory.link("" if here == GLOBAL else here)
        lines = [
            f"The console is at {link}",
            f"Prefect's UI is at {ui_url}",
            f"Memory is at {memory.url}; `mem token` makes a token for it.",
            f"Serving {', '.join(names)}. Ctrl-C stops.",
        ]
        urls = {"console": link, "ui": ui_url, "api": api_url, "memory": memory.url}
        output.warn(start_node(home, uuid4().hex))
        output.result({**urls, "deployments": names}, lambda _: lines)

    home, here = find_home(), find_project(project)
    settings = load_settings(home)
    output.note("Starting Prefect...")
    with (
        suppress(KeyboardInterrupt),
        listen("127.0.0.1", settings.serve_port, or_any=True) as listener,
        serving(home, settings, listener, _log_file(home)) as memory,
    ):
        serve(
            home, settings.prefect_port if port is None else port, announce, memory.require_running
        )


def _log_file(home: Path) -> Handler:
    from logging.handlers import RotatingFileHandler

    with disk_faults():
        path = make_private(home) / "serve.log"
        return RotatingFileHandler(path, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
