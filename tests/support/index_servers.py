"""The real PostgreSQL and OpenSearch of `make services`, with a separate database for each test."""

import os
from contextlib import closing, contextmanager

import pytest

from memory_pipeline.config.settings import Settings
from memory_pipeline.index.servers.replica import Replica, ReplicaSource, connect_servers
from scripts.scratch_database import scratch_database


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") else pytest.skip)(reason)


@contextmanager
def isolated(shared, monkeypatch):
    """Create a scratch database, and point the environment at it."""
    with scratch_database(shared) as urls:
        for variable, url in urls.variables().items():
            monkeypatch.setenv(variable, url)
        yield urls


def replica_of(indexes, urls, folder):
    """Return a replica on the servers of an embedded index that belongs to no home."""
    servers = connect_servers(Settings(postgres_url=urls.postgres, opensearch_url=urls.opensearch))

    def opened():
        return closing(indexes.open_live())

    return Replica(servers, ReplicaSource("shop", folder, opened, opened, lambda project: "origin"))
