"""The keys that an issuer signs with, kept current.

PyJWT's own client fetches under the lock that every caller needs, and drops its keys when they
are due. One slow answer would stall the server, and an outage would lock everyone out.
"""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import msgspec
from jwt import PyJWK, PyJWTError

from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.system.http.issuer import SAFE_URL, TIMEOUT, ask, is_safe

FRESH = 60.0
"""For this many seconds, keys are believed without asking again."""
USABLE = 3600.0
"""For this many, they are believed if the issuer does not answer."""
GRACE = 0.5
"""The wait for a fetch that the caller can do without, or that is likely to fail."""
BURST, PAUSE = 5, 2.0
"""After this many fetches in a row, each further one is this many seconds away."""

T = TypeVar("T")
KeyName = tuple[str | None, str]
"""A key's id and algorithm, as a token's header gives them."""

_log = logging.getLogger("poimen")


class Published(NamedTuple):
    issuer: str
    """As the issuer spells itself, which may differ from the setting by a final slash."""
    keys: Mapping[KeyName, PyJWK]
    fetched: float


class IssuerKeys:
    def __init__(self, issuer: str, algorithms: Sequence[str]) -> None:
        self._issuer, self._algorithms = issuer, algorithms
        self._published = Published(issuer, {}, -inf)
        self._fault: str | None = None
        self._lock = threading.Lock()
        self._fetch = threading.Thread()
        self._started = self._next_turn = -inf

    def published(self, wanted: KeyName) -> Published:
        """The issuer's keys, fetched again if they are old or lack the one that is wanted."""
        known = self._published
        age = monotonic() - known.fetched
        is_at_hand = wanted in known.keys and age < USABLE
        if is_at_hand and age < FRESH:
            return known
        self._refresh(known, patience=GRACE if is_at_hand or self._fault else 2 * TIMEOUT)
        if monotonic() - self._published.fetched >= USABLE:
            cause = self._fault or "The identity provider is slow to answer."
            raise ServiceError(f"Tokens cannot be checked just now. {cause}")
        return self._published

    def issuer(self) -> str:
        """The issuer as it spells itself, or as the setting does until it has answered."""
        if not (known := self._published).keys:
            self._refresh(known, patience=GRACE if self._fault else 2 * TIMEOUT)
        return self._published.issuer

    def _refresh(self, known: Published, patience: float) -> None:
        """Callers share one fetch, and their patience runs from its start."""
        with self._lock:
            now = monotonic()
            if not self._fetch.is_alive() and self._published is known and now >= self._next_turn:
                self._next_turn = max(self._next_turn, now - (BURST - 1) * PAUSE) + PAUSE
                self._fetch = threading.Thread(target=self._update, name="jwks", daemon=True)
                self._fetch.start()
                self._started = now
            fetch, deadline = self._fetch, self._started + patience
        fetch.join(max(deadline - now, 0))

    def _update(self) -> None:
        try:
            self._published, self._fault = _discover(self._issuer, self._algorithms), None
        except ServiceError as error:
            if self._fault != str(error):
                _log.warning("Cannot fetch the issuer's keys. %s", error)
            self._fault = str(error)


class _Configuration(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    # Authentik leaves the list out when a provider has no signing key.
    keys: list[dict[str, Any]] = []


def _discover(issuer: str, algorithms: Sequence[str]) -> Published:
    base = issuer.rstrip("/")
    found = _document(f"{base}/.well-known/openid-configuration", _Configuration)
    if found.issuer.rstrip("/") != base:
        raise ServiceError(f"The issuer calls itself {found.issuer[:200]!r}. Check oidc_issuer.")
    if not is_safe(found.jwks_uri):
        raise ServiceError(f"The issuer's jwks_uri must be {SAFE_URL}.")
    listed = _document(found.jwks_uri, _KeySet).keys
    keys = {name: key for entry in listed for name, key in _readings(entry, algorithms)}
    if len(listed) == 1:  # A token need not name the only key.
        keys |= {(None, algorithm): key for (_, algorithm), key in keys.items()}
    return Published(found.issuer, keys, monotonic())


def _readings(entry: dict[str, Any], algorithms: Sequence[str]) -> Iterator[tuple[KeyName, PyJWK]]:
    """A signing key under each allowed algorithm that it serves. It need not name one."""
    for algorithm in algorithms:
        is_meant = entry.get("use", "sig") == "sig" and entry.get("alg", algorithm) == algorithm
        if is_meant and isinstance(entry.get("kid"), str | None):
            with suppress(PyJWTError):
                yield (entry.get("kid"), algorithm), PyJWK(entry, algorithm)


def _document(url: str, shape: type[T]) -> T:
    status, body = ask(url)
    if status != 200:
        raise ServiceError(f"{url} answered with the status {status}.")
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ServiceError(f"{url} is not an OpenID document. Check oidc_issuer.") from error
