"""Keep the servers' copies of one embedded index in step with it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.domain.errors import ServiceError, StoreError
from memory_pipeline.index import NoWordSearchError
from memory_pipeline.index.servers import copying, registry, vectors
from memory_pipeline.index.servers.connecting import Servers
from memory_pipeline.index.servers.session import MissingTableError, Session
from memory_pipeline.index.servers.tables import Tables, open_tables
from memory_pipeline.index.servers.words import Words
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.log import Position
from memory_pipeline.log.segments import ForeignPositionError
from memory_pipeline.system.files import locked

_SHORT_WAIT, _LONG_WAIT = 10, 3600
"""For another's copying, in seconds: by those who can do without it, and by those who cannot."""


class Original(NamedTuple):
    """What is copied."""

    project: str
    folder: Path
    reading: Callable[[], AbstractContextManager[SqliteIndex]]
    writing: Callable[[], AbstractContextManager[SqliteIndex]]
    origin_of: Callable[[str], str]
    """The chain of the first event in a project's log, or nothing."""


class BusyError(ServiceError):
    pass


class Replica:
    """Copying happens outside the log's lock, and one copy serves all the writes that wait.

    Each server has a lock, which is taken before that of the log and never under it.
    """

    def __init__(self, servers: Servers, original: Original, role: registry.Role = "live") -> None:
        self.original, self._role = original, role
        self._postgres, self._opensearch = servers
        self._project = original.project

    @contextmanager
    def tables(self) -> Iterator[Tables]:
        """PostgreSQL at one moment, with all that the original had before the call."""
        with self.original.reading() as local:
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
                with suppress(BusyError):
                    self._update_tables(0)
            has_tried = True

    def words(self, held: Tables) -> Words:
        """OpenSearch, with at least what these tables have."""
        words = self._words(held.installation)
        reached = words.position()
        if not (reached and self._has_reached(reached, held.position)):
            self._update_words(words)
        return words

    def update(self) -> None:
        """Bring both servers up to date. Raises `ServiceError` if one is away, or busy for long."""
        words = self._words(self._update_tables(_SHORT_WAIT))
        with self.original.reading() as local:
            position = local.position()
        if words.position() != position:
            self._update_words(words)

    def exists(self) -> bool:
        with self._postgres.reading() as session:
            return self._open(session) is not None

    def projects(self) -> list[str]:
        """All of which the servers hold events."""
        with self._postgres.reading() as session:
            return [project for project, _ in registry.origins(session)]

    def position(self) -> Position | None:
        """How far both servers have come, as they stand. OpenSearch counts only if it answers."""
        with self._postgres.reading() as session:
            held = self._open(session)
        with suppress(NoWordSearchError):
            reached = self._words(held.installation).position() if held else None
            return min(held.position, reached) if held and reached else None
        return held.position if held else None

    def vectors(self, model: str, keys: Sequence[str]) -> dict[str, bytes]:
        """Those that PostgreSQL has, which an original that was made anew may lack."""
        with suppress(ServiceError, StoreError), self._postgres.reading() as session:
            held = self._open(session)
            if held and held.model and held.model[0] == model:
                return vectors.fetch(session, keys)
        return {}

    def require_opensearch(self) -> None:
        self._opensearch.require_answering()

    def require_same_home(self) -> None:
        with self._postgres.reading() as session:
            registry.require_same_home(session, self.original.origin_of)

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
                new = open_tables(session, self._project, draft._role)
                if not new:
                    raise StoreError("The new index is gone from PostgreSQL. Run `mem rebuild`.")
                self._register(session, new.schema)
                self._words(new.installation).take_over(draft._words(new.installation))
            yield

    def discard(self) -> None:
        registry.migrate(self._postgres)
        with self._postgres.writing() as session:
            registry.retire(session, self._project, self._role)
            installation = registry.installation(session)
        registry.sweep(self._postgres)
        self._words(installation).discard()

    def _update_tables(self, wait: float) -> str:
        """Returns the installation's id."""
        with self._turn("postgres", wait), self.original.reading() as local:
            with self._postgres.writing() as session:
                held = open_tables(session, self._project, self._role)
                if not (held and local.changes.has_passed(held.position)):
                    registry.require_same_home(session, self.original.origin_of)
                    if held:
                        raise self._foreign()
                elif held.stamp == local.stamp():
                    return held.installation
                # Tables of an empty log name no home yet, so they are registered once more.
                elif held.position.seq and not copying.is_better_loaded(held, local):
                    copying.update(held, local)
                    return held.installation
            registry.migrate(self._postgres)
            with self._postgres.writing() as session:
                self._register(session, copying.load(session, local))
                installation = registry.installation(session)
        registry.sweep(self._postgres)
        return installation

    def _update_words(self, words: Words) -> None:
        words.require_writable()
        try:
            with self._turn("opensearch", _SHORT_WAIT), self.original.reading() as local:
                words.require_writable()  # Whoever had the turn before may have been refused.
                reached = words.position()
                if not (reached and local.changes.has_passed(reached)):
                    self._sweep_words(words)
                    words.load(local)
                elif reached != local.position():
                    words.update(reached, local)
        except BusyError:
            raise NoWordSearchError("OpenSearch is catching up with the log.") from None

    def _sweep_words(self, words: Words) -> None:
        """Delete what a former home has left. Before a load, so that a failure is tried again."""
        with self._postgres.writing() as session:
            strays = words.strays(registry.hold_roles(session))
        words.delete(strays)

    def _open(self, session: Session) -> Tables | None:
        with suppress(MissingTableError):  # A swap has dropped them this very moment.
            return open_tables(session, self._project, self._role)
        return None

    def _words(self, installation: str) -> Words:
        return Words(self._opensearch, installation, self._project, self._role)

    def _register(self, session: Session, schema: str) -> None:
        registry.register(session, schema, self._project, self._role, self.original.origin_of)

    def _has_reached(self, reached: Position, wanted: Position) -> bool:
        return reached == wanted or (reached.seq > wanted.seq and self._has_passed(reached))

    def _has_passed(self, position: Position) -> bool:
        with self.original.reading() as local:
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
            self.original.folder / f"{self._role}-{server}.lock",
            time.monotonic() + wait,
        )
        with ExitStack() as turn:
            while True:
                with suppress(BlockingIOError):
                    turn.enter_context(locked(path, wait=False))
                    break
                if time.monotonic() >= deadline:
                    raise BusyError("PostgreSQL is catching up with the log.")
                time.sleep(0.01)
            yield
