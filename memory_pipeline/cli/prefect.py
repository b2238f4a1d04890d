"""`poimen prefect`."""

import os
import signal
import subprocess
import sys

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.config.locations import find_home
from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.orchestration.address import named_server, own_server, up_server, when_stopped
from memory_pipeline.orchestration.environment import client_environment


@command(example="poimen prefect deployment ls")
@click.argument("words", metavar="[ARGUMENT]...", nargs=-1, type=click.UNPROCESSED)
def prefect(words: tuple[str, ...], project: str | None) -> int:
    """Run the `prefect` command on this home's server, or print a link that signs in to its UI."""
    home = find_home()
    if not (server := up_server(home) or own_server(home) or named_server(home)):
        raise ServiceError("No Prefect server is running for this home. Start `poimen up`.")
    if not words:
        report = {"api": server.public_api, "ui": server.ui, "ui_link": server.link()}
        output.result(report, lambda _: [server.link()])
        return 0

    env = os.environ | client_environment(home, server)
    with subprocess.Popen([sys.executable, "-P", "-m", "prefect", *words], env=env) as process:
        when_stopped(server, process.kill)
        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, lambda number, _: process.send_signal(number))
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to both.
        status = process.wait()
    if server.is_ours and status == -signal.SIGKILL and own_server(home) != server:
        raise ServiceError("The Prefect server stopped. Start `poimen up` again.")
    return status if status >= 0 else 128 - status


prefect.allow_interspersed_args = False
