"""A temporary database on the servers of `make services`, for one test or benchmark."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psycopg
from opensearchpy import OpenSearch

from scripts.services import URLS, VARIABLES


class Urls(NamedTuple):
    postgres: str
    opensearch: str

    def variables(self) -> dict[str, str]:
        return dict(zip(VARIABLES, self, strict=True))

    def sql(self, statements: str) -> list[Any]:
        """Run SQL, and return the first statement's rows, if any."""
        with psycopg.connect(self.postgres, autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else []

    def client(self) -> OpenSearch:
        return OpenSearch([self.opensearch], timeout=60)

    def opensearch_indexes(self) -> list[str]:
        """Return the names of the OpenSearch indexes that belong to this database."""
        [(is_set_up,)] = self.sql("SELECT to_regclass('poimen.installation') IS NOT NULL")
        ids = self.sql("SELECT id FROM poimen.installation") if is_set_up else []
        return [name for (id,) in ids for name in self.client().indices.get(index=f"poimen-{id}-*")]


def running_servers() -> Urls | None:
    """Return the URLs that `make services` wrote, or `None` unless both servers answer."""
    with suppress(FileNotFoundError, psycopg.OperationalError):
        values = dict(word.split("=", 1) for word in shlex.split(URLS.read_text()) if "=" in word)
        urls = Urls(*(values[name] for name in VARIABLES))
        return urls if urls.sql("SELECT 1") and urls.client().ping() else None
    return None


@contextmanager
def scratch_database(shared: Urls) -> Iterator[Urls]:
    """Create a database, and afterwards drop it with its OpenSearch indexes."""
    name = f"poimen_scratch_{os.urandom(6).hex()}"
    shared.sql(f"CREATE DATABASE {name}")
    own = shared._replace(postgres=urlsplit(shared.postgres)._replace(path=f"/{name}").geturl())
    try:
        yield own
    finally:
        for index in own.opensearch_indexes():
            own.client().indices.delete(index=index)
        shared.sql(f"DROP DATABASE {name} WITH (FORCE)")
