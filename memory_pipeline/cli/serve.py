"""`mem serve`."""

import logging
import time
from contextlib import suppress

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.config.locations import find_home
from memory_pipeline.config.settings import load_settings


@command(example="mem serve --host 0.0.0.0 --port 8080")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8080. 0 takes a free one.")
def serve(host: str, port: int | None, project: str | None) -> None:
    """Serve every project of this home over HTTP, until Ctrl-C. `mem token` lets callers in."""
    from memory_pipeline.server.runner import listen, serving

    home = find_home()
    settings = load_settings(home)
    with (
        suppress(KeyboardInterrupt),
        listen(host, settings.serve_port if port is None else port) as listener,
        serving(home, settings, listener, logging.StreamHandler()) as server,
    ):
        lines = [
            output.plain(f"Serving {home} at {server.url}. Ctrl-C stops."),
            f"The console is at {server.console()}; sign in with a token.",
        ]
        report = {"url": server.url, "console": server.console(), "home_id": server.home_id}
        output.result(report, lambda _: lines)
        while True:
            time.sleep(0.5)
            server.require_running()
