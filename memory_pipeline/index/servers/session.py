"""One transaction in PostgreSQL, whose waits end and whose errors say what to do."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import PQGen

from memory_pipeline.domain.errors import PoimenError, ServiceError, StoreError

T = TypeVar("T")

PATIENCE_SECONDS = 30
_ROWS_A_FETCH = 2000

# libpq quotes parts of the URL in its errors, and a mistyped one puts the password in any part.
_CAUSES = {
    "timeout": "it does not answer",
    "refused": "it refuses connections",
    "password": "it does not accept the user and password",
    "does not exist": "the database or the user does not exist",
    "pg_hba": "its pg_hba.conf does not admit this client",
    "too many|remaining connection slots": "it has no connection left",
    "resolve|translate host": "its host name is unknown",
    "starting up|shutting down|recovery|not yet accepting": "it is starting or stopping",
    "SSL|certificate": "the TLS connection failed",
}


class MissingTableError(StoreError):
    pass


class Connection(psycopg.Connection[Any]):
    """Gives up on silence. A stopped server keeps its sockets open, and fires no timeout."""

    patience: float = PATIENCE_SECONDS

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        try:
            return super().wait(self._impatient(gen), *arguments, **options)
        except errors.ConnectionTimeout:
            self.pgconn.finish()
            raise

    def _impatient(self, steps: PQGen[T]) -> PQGen[T]:
        try:
            wanted, heard = next(steps), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    raise errors.ConnectionTimeout("timeout")
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


class Session:
    """Takes statements as SQLite does, so that both adapters can share their queries."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def run(self, statement: str, *values: object) -> list[Any]:
        with faults(), psycopg.RawCursor(self._connection) as cursor:
            cursor.execute(_translated(statement), [*map(_storable, values)], binary=True)
            return cursor.fetchall() if cursor.description else []

    def value(self, statement: str, *values: object) -> Any:
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

    def stream(self, statement: str, *values: object) -> Iterator[Any]:
        name = f"rows_{os.urandom(6).hex()}"
        self.run(f"DECLARE {name} NO SCROLL CURSOR FOR {statement}", *values)
        while rows := self.run(f"FETCH {_ROWS_A_FETCH} FROM {name}"):
            yield from rows

    def script(self, statements: str) -> None:
        with faults():
            self._connection.execute(statements)

    def copy(self, table: str, types: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        statement = f"COPY {table} FROM STDIN (FORMAT BINARY)"
        with faults(), self._connection.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row([*map(_storable, row)])

    def be_patient(self) -> None:
        """For the rest of the transaction: building an index is long and silent."""
        self._connection.patience = 3600


@contextmanager
def faults() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise fault(error) from None


def fault(error: psycopg.Error) -> PoimenError:
    said = error.diag.message_primary if error.sqlstate else None
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
        known = (cause for sign, cause in _CAUSES.items() if re.search(sign, str(error)))
        cause = said or next(known, "the connection failed")
        return ServiceError(f"Cannot use PostgreSQL: {cause}. Check the server and `postgres_url`.")
    if isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction):
        return ServiceError(f"Cannot use PostgreSQL: {said}. Poimen needs a database to write in.")
    kind = MissingTableError if isinstance(error, errors.UndefinedTable) else StoreError
    cause = said or type(error).__name__
    return kind(f"Cannot use the index in PostgreSQL: {cause}. Run `mem rebuild`.")


@lru_cache(maxsize=256)
def _translated(statement: str) -> str:
    numbers = count(1)
    statement = re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", statement)
    return statement.replace("json_each(", "json_array_elements_text(")


def _storable(value: object) -> object:
    """Text is cleaned before the log. Should a NUL get past that, it must not block the copy."""
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
