"""The real PostgreSQL and OpenSearch of `make services`, with data of one test's own."""

import os
import shlex
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from memory_pipeline.settings import Settings
from scripts.services import URLS, VARIABLES


class Urls(NamedTuple):
    postgres: str
    opensearch: str

    def sql(self, statements):
        """The rows of the last statement, if it has any."""
        import psycopg

        with psycopg.connect(self.postgres, autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(statements)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def client(self):
        from opensearchpy import OpenSearch

        return OpenSearch([self.opensearch], timeout=60)

    def word_indexes(self):
        """The names of the OpenSearch indexes that belong to this database."""
        [(is_set_up,)] = self.sql("SELECT to_regclass('poimen.installation') IS NOT NULL")
        ids = self.sql("SELECT id FROM poimen.installation") if is_set_up else []
        return [name for (id,) in ids for name in self.client().indices.get(index=f"poimen-{id}-*")]


def do_without(reason):
    (pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") else pytest.skip)(reason)


@cache
def running():
    import psycopg

    with suppress(FileNotFoundError, psycopg.OperationalError):
        values = dict(word.split("=", 1) for word in shlex.split(URLS.read_text()) if "=" in word)
        urls = Urls(*(values[name] for name in VARIABLES))
        return urls if urls.sql("SELECT 1") and urls.client().ping() else None
    return None


@contextmanager
def isolated(shared, monkeypatch):
    """A new database, named in the environment. Its indexes in OpenSearch go with it."""
    name = f"poimen_test_{os.urandom(6).hex()}"
    shared.sql(f"CREATE DATABASE {name}")
    own = shared._replace(postgres=urlsplit(shared.postgres)._replace(path=f"/{name}").geturl())
    for variable, url in zip(VARIABLES, own, strict=True):
        monkeypatch.setenv(variable, url)
    try:
        yield own
    finally:
        for index in own.word_indexes():
            own.client().indices.delete(index=index)
        shared.sql(f"DROP DATABASE {name} WITH (FORCE)")


def replica_of(indexes, urls, folder):
    """The servers' copy of an embedded index that belongs to no home."""
    from memory_pipeline.index.servers.connecting import servers_of
    from memory_pipeline.index.servers.replica import Original, Replica

    servers = servers_of(Settings(postgres_url=urls.postgres, opensearch_url=urls.opensearch))

    def opened():
        return closing(indexes.open_live())

    return Replica(servers, Original("shop", folder, opened, opened, lambda project: "origin"))
