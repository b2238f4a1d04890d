"""Keep the servers' copies of one embedded index in step with it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import ServiceError, StoreError
from memory_pipeline.index import LexicalSearchError
from memory_pipeline.index.servers import pgvector_search, postgres_schema, postgres_sync
from memory_pipeline.index.servers.opensearch_client import OpenSearch
from memory_pipeline.index.servers.opensearch_index import OpenSearchIndex
from memory_pipeline.index.servers.postgres_client import MissingTableError, Postgres, Session
from memory_pipeline.index.servers.postgres_schema import PostgresIndex, open_index
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.log import Position
from memory_pipeline.log.segments import ForeignPositionError
from memory_pipeline.system.files import locked

_connecting = threading.Lock()


class Servers(NamedTuple):
    postgres: Postgres
    opensearch: OpenSearch


def connect_servers(settings: Settings) -> Servers:
    """Nothing is sent until something is asked."""
    with _connecting:
        return _servers(settings.postgres_url, settings.opensearch_url, os.getpid())


@cache
def _servers(postgres_url: str, opensearch_url: str, _process: int) -> Servers:
    """A forked process must not speak on its parent's sockets."""
    return Servers(Postgres(postgres_url), OpenSearch(opensearch_url))


_SHORT_WAIT, _LONG_WAIT = 10, 3600
"""For another's copying, in seconds: by those who can do without it, and by those who cannot."""


class ReplicaSource(NamedTuple):
    """What is copied."""

    project: str
    folder: Path
    reading: Callable[[], AbstractContextManager[SqliteIndex]]
    writing: Callable[[], AbstractContextManager[SqliteIndex]]
    origin_of: Callable[[str], str]
    """The chain of the first event in a project's log, or nothing."""


class ReplicaBusyError(ServiceError):
    pass


class Replica:
    """Copying happens outside the log's lock, and one copy serves all the writes that wait.

    Each server has a lock, which is taken before that of the log and never under it.
    """

    def __init__(
        self, servers: Servers, original: ReplicaSource, role: postgres_schema.Role = "live"
    ) -> None:
        self.source, self._role = original, role
        self._postgres, self._opensearch = servers
        self._project = original.project

    @contextmanager
    def tables(self) -> Iterator[PostgresIndex]:
        """PostgreSQL at one moment, with all that the original had before the call."""
        with self.source.reading() as local:
            wanted, stamp = local.position(), local.stamp()
        has_tried = False
        while True:
            with self._postgres.reading() as session:
                held = self._open(session)
                is_behind = not (held and self._has_reached(held.position, wanted))
                is_whole = held and (held.stamp == stamp or held.position != wanted)
                if held and not is_behind and (is_whole or has_tried):
                    yield held
                    return
            if is_behind:
                self._update_tables(_LONG_WAIT)
            else:  # Only vectors or signatures are wanting, and whoever has the lock brings them.
                with suppress(ReplicaBusyError):
                    self._update_tables(0)
            has_tried = True

    def words(self, held: PostgresIndex) -> OpenSearchIndex:
        """OpenSearch, with at least what these tables have."""
        words = self._words(held.installation)
        reached = words.position()
        if not (reached and self._has_reached(reached, held.position)):
            self._update_words(words)
        return words

    def update(self) -> None:
        """Bring both servers up to date. Raises `ServiceError` if one is away, or busy for long."""
        words = self._words(self._update_tables(_SHORT_WAIT))
        with self.source.reading() as local:
            position = local.position()
        if words.position() != position:
            self._update_words(words)

    def exists(self) -> bool:
        with self._postgres.reading() as session:
            return self._open(session) is not None

    def projects(self) -> list[str]:
        """All of which the servers hold events."""
        with self._postgres.reading() as session:
            return [project for project, _ in postgres_schema.origins(session)]

    def position(self) -> Position | None:
        """How far both servers have come, as they stand. OpenSearch counts only if it answers."""
        with self._postgres.reading() as session:
            held = self._open(session)
        with suppress(LexicalSearchError):
            reached = self._words(held.installation).position() if held else None
            return min(held.position, reached) if held and reached else None
        return held.position if held else None

    def vectors(self, model: str, keys: Sequence[str]) -> dict[str, bytes]:
        """Those that PostgreSQL has, which an original that was made anew may lack."""
        with suppress(ServiceError, StoreError), self._postgres.reading() as session:
            held = self._open(session)
            if held and held.model and held.model[0] == model:
                return pgvector_search.fetch(session, keys)
        return {}

    def require_opensearch(self) -> None:
        self._opensearch.require_reachable()

    def require_same_home(self) -> None:
        with self._postgres.reading() as session:
            postgres_schema.require_same_home(session, self.source.origin_of)

    def require_same_log(self) -> None:
        with self._postgres.reading() as session:
            held = self._open(session)
        if not (held and self._has_passed(held.position)):
            self.require_same_home()
            if held:
                raise self._foreign()

    @contextmanager
    def replaced_by(self, draft: "Replica") -> Iterator[None]:
        """Make a draft live. Nothing is copied until the caller has swapped the original too."""
        with self._turn("postgres", _LONG_WAIT), self._turn("opensearch", _LONG_WAIT):
            with self._postgres.writing() as session:
                new = open_index(session, self._project, draft._role)
                if not new:
                    raise StoreError("The new index is gone from PostgreSQL. Run `mem rebuild`.")
                self._register(session, new.schema)
                self._words(new.installation).take_over(draft._words(new.installation))
            yield

    def discard(self) -> None:
        postgres_schema.migrate(self._postgres)
        with self._postgres.writing() as session:
            postgres_schema.retire(session, self._project, self._role)
            installation = postgres_schema.installation_id(session)
        postgres_schema.drop_retired(self._postgres)
        self._words(installation).discard()

    def _update_tables(self, wait: float) -> str:
        """Returns the installation's id."""
        with self._turn("postgres", wait), self.source.reading() as local:
            with self._postgres.writing() as session:
                held = open_index(session, self._project, self._role)
                if not (held and local.changes.has_passed(held.position)):
                    postgres_schema.require_same_home(session, self.source.origin_of)
                    if held:
                        raise self._foreign()
                elif held.stamp == local.stamp():
                    return held.installation
                # Tables of an empty log name no home yet, so they are registered once more.
                elif held.position.seq and not postgres_sync.should_reload(held, local):
                    postgres_sync.update(held, local)
                    return held.installation
            postgres_schema.migrate(self._postgres)
            with self._postgres.writing() as session:
                self._register(session, postgres_sync.load(session, local))
                installation = postgres_schema.installation_id(session)
        postgres_schema.drop_retired(self._postgres)
        return installation

    def _update_words(self, words: OpenSearchIndex) -> None:
        words.require_writable()
        try:
            with self._turn("opensearch", _SHORT_WAIT), self.source.reading() as local:
                words.require_writable()  # Whoever had the turn before may have been refused.
                reached = words.position()
                if not (reached and local.changes.has_passed(reached)):
                    self._sweep_words(words)
                    words.load(local)
                elif reached != local.position():
                    words.update(reached, local)
        except ReplicaBusyError:
            raise LexicalSearchError("OpenSearch is catching up with the log.") from None

    def _sweep_words(self, words: OpenSearchIndex) -> None:
        """Delete what a former home has left. Before a load, so that a failure is tried again."""
        with self._postgres.writing() as session:
            strays = words.strays(postgres_schema.lock_roles(session))
        words.delete(strays)

    def _open(self, session: Session) -> PostgresIndex | None:
        with suppress(MissingTableError):  # A swap has dropped them this very moment.
            return open_index(session, self._project, self._role)
        return None

    def _words(self, installation: str) -> OpenSearchIndex:
        return OpenSearchIndex(self._opensearch, installation, self._project, self._role)

    def _register(self, session: Session, schema: str) -> None:
        postgres_schema.register(session, schema, self._project, self._role, self.source.origin_of)

    def _has_reached(self, reached: Position, wanted: Position) -> bool:
        return reached == wanted or (reached.seq > wanted.seq and self._has_passed(reached))

    def _has_passed(self, position: Position) -> bool:
        with self.source.reading() as local:
            return local.changes.has_passed(position)

    def _foreign(self) -> ForeignPositionError:
        return ForeignPositionError(
            "The index in PostgreSQL does not belong to the log: it holds events that the log "
            "lacks.\nIf this home is a copy, use the first through POIMEN_URL. If it was restored, "
            f"accept its log with `mem rebuild --project {self._project}`."
        )

    @contextmanager
    def _turn(self, server: str, wait: float) -> Iterator[None]:
        path, deadline = (
            self.source.folder / f"{self._role}-{server}.lock",
            time.monotonic() + wait,
        )
        with ExitStack() as turn:
            while True:
                with suppress(BlockingIOError):
                    turn.enter_context(locked(path, wait=False))
                    break
                if time.monotonic() >= deadline:
                    raise ReplicaBusyError("PostgreSQL is catching up with the log.")
                time.sleep(0.01)
            yield
