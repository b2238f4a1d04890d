"""`poimen up`."""

from contextlib import suppress

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.locations import find_home
from memory_pipeline.settings import load_settings


@command(example="poimen up --port 4200")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Prefect's port. Default: 4200, or a free one."
)
def up(port: int | None, project: str | None) -> None:
    """Serve Prefect's UI and the deployments on loopback, until Ctrl-C.

    Meanwhile `mem learn FOLDER` and `mem rebuild` run as flows, and every project is reindexed
    nightly.
    """
    from memory_pipeline.launcher.flows import deployments
    from memory_pipeline.launcher.up import serve

    def announce(api_url: str) -> None:
        ui_url, names = api_url.rstrip("/").removesuffix("/api"), list(deployments())
        lines = [f"Prefect's UI is at {ui_url}", f"Serving {', '.join(names)}. Ctrl-C stops."]
        output.result({"ui": ui_url, "api": api_url, "deployments": names}, lambda _: lines)

    home = find_home()
    settings = load_settings(home)
    output.note("Starting Prefect...")
    with suppress(KeyboardInterrupt):
        serve(home, settings.prefect_port if port is None else port, announce)
