"""A process's connections to one PostgreSQL database."""

import atexit
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from memory_pipeline.domain.errors import InputError, ServiceError
from memory_pipeline.index.servers.breaker import Breaker
from memory_pipeline.index.servers.session import (
    PATIENCE_SECONDS,
    Connection,
    Session,
    fault,
    faults,
)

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
        self._breaker = Breaker(self._hangs)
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
        with faults():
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
                connection.patience = PATIENCE_SECONDS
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
            problem = fault(error)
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
