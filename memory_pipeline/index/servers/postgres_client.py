"""A process's connections to one PostgreSQL database."""

import atexit
import logging
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from memory_pipeline.domain.errors import InputError, PoimenError, ServiceError, StoreError
from memory_pipeline.index.servers.circuit_breaker import CircuitBreaker

T = TypeVar("T")

_TIMEOUT_SECONDS = 30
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

    patience: float = _TIMEOUT_SECONDS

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
        with _translated_errors(), psycopg.RawCursor(self._connection) as cursor:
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
        with _translated_errors():
            self._connection.execute(statements)

    def copy(self, table: str, types: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        statement = f"COPY {table} FROM STDIN (FORMAT BINARY)"
        with (
            _translated_errors(),
            self._connection.cursor() as cursor,
            cursor.copy(statement) as copy,
        ):
            copy.set_types(types)
            for row in rows:
                copy.write_row([*map(_storable, row)])

    def extend_timeout(self) -> None:
        """For the rest of the transaction: building an index is long and silent."""
        self._connection.patience = 3600


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise _translate_error(error) from None


def _translate_error(error: psycopg.Error) -> PoimenError:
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


_POOL_SIZE = 8
_GREETING_SECONDS = 2
_CONNECT_SECONDS = 3
_QUEUE_SECONDS = 120
_CLOSE_SECONDS = 1
"""A pool warns of threads that outlast this. Only one that is connecting to a silent server can."""
_WRITERS = -1

# Its warnings repeat our errors, and would reach stderr in a program that has set up no logging.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class Postgres:
    """Writers have a pool, and so has each depth to which a thread nests its reads.

    A thread thus waits only for a deeper pool than those that it holds, and none can deadlock.
    """

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise InputError(
                "`postgres_url` is not a URL such as postgresql://user:password@host/database. "
                "Percent-encode any punctuation in the password."
            ) from None
        self._options: dict[str, Any] = {
            "application_name": "poimen",
            "connect_timeout": _CONNECT_SECONDS,
            **given,
            "client_encoding": "utf8",
            "autocommit": True,
            "prepare_threshold": None,
        }
        self._pools: dict[int, ConnectionPool[Connection]] = {}
        self._lock = threading.Lock()
        self._thread = threading.local()
        self._breaker = CircuitBreaker(self._hangs)
        atexit.register(self.close)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A transaction that sees one moment."""
        depth = getattr(self._thread, "depth", 0)
        self._thread.depth = depth + 1
        try:
            with self._transaction(depth, "REPEATABLE READ, READ ONLY") as session:
                yield session
        finally:
            self._thread.depth = depth

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self._transaction(_WRITERS, "READ COMMITTED") as session:
            yield session
            session.run("COMMIT")

    def probe(self) -> None:
        """Raises `ServiceError` unless the server takes a new connection promptly."""
        with _translated_errors():
            self._connect(connect_timeout=_GREETING_SECONDS).close()

    def close(self) -> None:
        for lane, pool in list(self._pools.items()):
            self._discard(lane, pool)

    @contextmanager
    def _transaction(self, lane: int, isolation: str) -> Iterator[Session]:
        pool, connection = self._begin(lane, isolation)
        try:
            yield Session(connection)
        finally:
            connection.patience = _GREETING_SECONDS
            with suppress(psycopg.Error):
                connection.rollback()
            pool.putconn(connection)

    def _begin(self, lane: int, isolation: str) -> tuple[ConnectionPool[Connection], Connection]:
        deadline = time.monotonic() + _QUEUE_SECONDS
        while time.monotonic() < deadline:
            self._breaker.require_closed()
            pool = self._pool(lane)
            try:
                connection = pool.getconn(_GREETING_SECONDS)
            except (PoolTimeout, PoolClosed):
                self._require_reachable()
                continue
            try:
                connection.patience = _GREETING_SECONDS
                connection.execute(f"BEGIN ISOLATION LEVEL {isolation}; SET LOCAL jit = off")
            except BaseException as error:
                connection.close()
                # After a restart of the server, the pool's other connections are dead as well.
                self._discard(lane, pool)
                if not isinstance(error, psycopg.Error):
                    raise
            else:
                connection.patience = _TIMEOUT_SECONDS
                return pool, connection
        raise ServiceError("Cannot use PostgreSQL: every connection stays busy. Try again later.")

    def _pool(self, lane: int) -> ConnectionPool[Connection]:
        if pool := self._pools.get(lane):
            return pool
        self._require_reachable()
        with self._lock:
            if lane not in self._pools:
                self._pools[lane] = ConnectionPool(
                    connection_class=Connection,
                    kwargs=self._options,
                    min_size=0,
                    max_size=_POOL_SIZE,
                    reconnect_timeout=_GREETING_SECONDS,
                    num_workers=1,
                    open=True,
                )
            return self._pools[lane]

    def _discard(self, lane: int, pool: ConnectionPool[Connection]) -> None:
        with self._lock:
            if self._pools.get(lane) is pool:
                del self._pools[lane]
        pool.close(_CLOSE_SECONDS)

    def _require_reachable(self) -> None:
        """A pool connects in the background, so it says neither that it cannot, nor why."""
        try:
            self._connect().close()
        except psycopg.Error as error:
            problem = _translate_error(error)
            if isinstance(error, ConnectionTimeout):
                self._breaker.trip(ServiceError(*problem.args))
            raise problem from None

    def _hangs(self) -> bool:
        try:
            self._connect().close()
        except psycopg.Error as error:
            return isinstance(error, ConnectionTimeout)
        return False

    def _connect(self, **options: Any) -> Connection:
        try:
            return Connection.connect(**self._options | options)
        except (psycopg.ProgrammingError, UnicodeError):
            raise InputError("`postgres_url` has a bad host, port or option.") from None
