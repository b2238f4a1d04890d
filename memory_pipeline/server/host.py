"""The server's long-lived state: open stores, the loaded model and the access checks."""

import logging
import threading
from pathlib import Path
from typing import Annotated, NamedTuple

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from msgspec.structs import replace

from memory_pipeline.config.locations import find_project
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.access import Caller, Scope
from memory_pipeline.domain.errors import ModelUnavailableError, disk_faults
from memory_pipeline.embedding import open_embedder
from memory_pipeline.memory.facade import Memory, memory_from_stores
from memory_pipeline.memory.operations import RateLimit
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import redact_deeply
from memory_pipeline.server.api.idempotency import IdempotencyKeys
from memory_pipeline.server.api.rate_limits import RateLimits
from memory_pipeline.server.auth.authenticator import Authenticator
from memory_pipeline.server.auth.sessions import Sessions

BEARER = HTTPBearer(scheme_name="bearer", auto_error=False)


class ProjectView(NamedTuple):
    """The stores that one caller may read: the project's own, and that of `global` if granted."""

    stores: list[Store]

    @property
    def store(self) -> Store:
        return self.stores[0]

    @property
    def memory(self) -> Memory:
        return memory_from_stores(self.stores)


class Host:
    """The server's shared state. Every request reaches a store through `admit`."""

    def __init__(self, home: Path, settings: Settings) -> None:
        self.home = home
        # A server is never a client, and must not capture its callers' look-ups as local runs.
        self.settings = replace(settings, url="", capture=False)
        self.authenticator = Authenticator(home, settings)
        self.sessions = Sessions(home, self.authenticator)
        self.keys = IdempotencyKeys(home)
        self.is_warm = threading.Event()
        self._limits = RateLimits(settings)
        self._embedder = open_embedder(settings)
        self._stores: dict[str, Store] = {}

    def admit(self, caller: Caller, project: str, scope: Scope, limit: RateLimit) -> ProjectView:
        """Check a caller's scope and rate limit, and return the stores that the caller may read."""
        project = find_project(project)
        caller.require(scope, project)
        self._limits.count(caller, project, limit)
        readable = (name for name in dict.fromkeys([project, GLOBAL]) if caller.may("read", name))
        return ProjectView([self._store(name).used_by(caller) for name in readable])

    def warm_up(self) -> None:
        """Load the redaction rules and the model, so that no request waits for them."""
        try:
            redact_deeply("warm")
            if fault := self.model_fault():
                logging.getLogger("poimen").warning(fault)
        finally:
            self.is_warm.set()

    def model_fault(self) -> str | None:
        """Return why the embedding model cannot be used, or `None` if it works."""
        try:
            self._embedder.count_tokens("warm")
            self._embedder.embed(["warm"])
        except ModelUnavailableError as error:
            return str(error)
        return None

    def close(self) -> None:
        for store in self._stores.values():
            store.close()

    def _store(self, project: str) -> Store:
        """Return a project's store, cached only if the project exists: callers can invent names."""
        if store := self._stores.get(project):
            return store
        store = Store(self.home, project, self.settings, self._embedder)
        with disk_faults():
            return store if store.is_empty() else self._stores.setdefault(project, store)


def authenticate(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(BEARER)]
) -> Caller:
    """Return the caller that a request's bearer token stands for. A FastAPI dependency."""
    host: Host = request.app.state.host
    caller = host.authenticator.caller(bearer.credentials.strip() if bearer else "")
    request.state.caller = caller.name
    return caller
