"""Tokens by the client-credentials grant, kept in the home so that short commands share one."""

import hashlib
import json
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AuthenticationError, ServiceError
from memory_pipeline.system.files import write_atomically

_MARGIN = 60.0
"""A token is renewed this many seconds before its end, or at half of a short life."""
_PAUSE = 10.0
"""While a token lasts, an issuer that did not answer is left alone for this long."""


class _Lease(msgspec.Struct, frozen=True):
    token: str = ""
    renew: float = 0
    expires: float = 0


class Leases:
    def __init__(self, home: Path, settings: Settings) -> None:
        client = settings.token_url, settings.client_id, settings.client_secret
        digest = hashlib.sha256(json.dumps([*client, settings.client_scope]).encode()).hexdigest()
        self._path = home / "credentials" / f"{digest[:16]}.json"
        self._settings = settings
        self._lease = _Lease()
        self._lock = threading.Lock()
        self._failure: ServiceError | AuthenticationError | None = None

    def token(self) -> str:
        earlier = self._failure
        with self._lock:
            # Threads that queued behind a failed request share its fate, and not one by one.
            if self._failure and self._failure is not earlier:
                raise self._failure
            if time.time() >= self._lease.renew:
                self._lease = max(self._lease, self._stored(), key=lambda lease: lease.renew)
            if time.time() >= self._lease.renew:
                try:
                    self._keep(self._renewed())
                except (ServiceError, AuthenticationError) as error:
                    self._failure = error
                    raise
            return self._lease.token

    def discard(self) -> None:
        with self._lock:
            self._lease = _Lease()
            with suppress(OSError):
                self._path.unlink()

    def _renewed(self) -> _Lease:
        from memory_pipeline.remote.token_request import request_token

        old, asked = self._lease, time.time()
        try:
            token, seconds = request_token(self._settings)
        except ServiceError:
            if time.time() >= old.expires:
                raise
            return _Lease(old.token, min(time.time() + _PAUSE, old.expires), old.expires)
        return _Lease(token, asked + seconds - min(_MARGIN, seconds / 2), asked + seconds)

    def _stored(self) -> _Lease:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Lease)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return _Lease()

    def _keep(self, lease: _Lease) -> None:
        self._lease = lease
        with suppress(OSError):  # With a read-only home, each process asks for itself.
            write_atomically(self._path, msgspec.json.encode(lease), durable=False)
