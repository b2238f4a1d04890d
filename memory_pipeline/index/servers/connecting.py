"""The servers that the settings name. All the projects of a process share the connections."""

import os
import threading
from functools import cache
from typing import NamedTuple

from memory_pipeline.config.settings import Settings
from memory_pipeline.index.servers.opensearch import OpenSearch
from memory_pipeline.index.servers.postgres import Postgres

_connecting = threading.Lock()


class Servers(NamedTuple):
    postgres: Postgres
    opensearch: OpenSearch


def servers_of(settings: Settings) -> Servers:
    """Nothing is sent until something is asked."""
    with _connecting:
        return _servers(settings.postgres_url, settings.opensearch_url, os.getpid())


@cache
def _servers(postgres_url: str, opensearch_url: str, _process: int) -> Servers:
    """A forked process must not speak on its parent's sockets."""
    return Servers(Postgres(postgres_url), OpenSearch(opensearch_url))
