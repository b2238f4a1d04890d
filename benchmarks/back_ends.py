"""Selection of the embedded index or the servers for a benchmark, overriding the environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from scripts.scratch_database import Urls, running_servers, scratch_database
from scripts.services import VARIABLES


def use_embedded() -> None:
    for variable in VARIABLES:
        os.environ.pop(variable, None)


def servers() -> Urls:
    if urls := running_servers():
        return urls
    raise click.ClickException("This needs PostgreSQL and OpenSearch. Run `make services`.")


@contextmanager
def on_servers(shared: Urls) -> Iterator[None]:
    """Point the environment at a scratch database on the servers."""
    with scratch_database(shared) as urls:
        os.environ.update(urls.variables())
        try:
            yield
        finally:
            use_embedded()
