"""The bearer token that a client sends: a fixed one, or one from the client-credentials grant."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AuthenticationError, ServiceError
from memory_pipeline.domain.records import sha256
from memory_pipeline.system.files import write_atomically
from memory_pipeline.system.http.client import HttpResponse
from memory_pipeline.system.http.identity_provider import SAFE_URL, is_safe, request_provider

_RENEWAL_MARGIN = 60.0
"""A token is renewed this many seconds before it expires, or at half of a shorter lifetime."""
_RETRY_SECONDS = 10.0
"""How long to keep using a valid token after the provider failed to renew it."""
_DEFAULT_LIFETIME = 300

# Only these codes are quoted, because the provider's own description might repeat the secret.
_REMEDIES = {
    "invalid_client": "Check client_id and client_secret.",
    "invalid_grant": "Check client_secret, and that its account may use this application.",
    "invalid_scope": "Check client_scope.",
    "unauthorized_client": "Allow this client the client-credentials grant.",
    "unsupported_grant_type": "Allow this client the client-credentials grant.",
}


class _CachedToken(msgspec.Struct, frozen=True):
    token: str = ""
    renew: float = 0
    expires: float = 0


class Credentials:
    """The source of a client's token: the setting `token`, or else the provider at `token_url`."""

    def __init__(self, home: Path, settings: Settings) -> None:
        self._settings = settings
        self._uses_provider = bool(settings.token_url) and not settings.token
        # The provider's latest token is cached in the home, so that short commands share it.
        client = settings.token_url, settings.client_id, settings.client_secret
        digest = sha256(json.dumps([*client, settings.client_scope]))
        self._path = home / "credentials" / f"{digest[:16]}.json"
        self._current = _CachedToken()
        self._lock = threading.Lock()
        self._failure: ServiceError | AuthenticationError | None = None

    def token(self) -> str:
        """Return the token to send, first renewing the provider's token if that is due."""
        if not self._uses_provider:
            return _parse_fixed_token(self._settings.token)
        earlier_failure = self._failure
        with self._lock:
            # Threads that waited behind a failed request fail with it, and do not each retry.
            if self._failure and self._failure is not earlier_failure:
                raise self._failure
            if time.time() >= self._current.renew:
                self._current = max(self._current, self._load(), key=lambda cached: cached.renew)
            if time.time() >= self._current.renew:
                try:
                    self._save(self._renew())
                except (ServiceError, AuthenticationError) as error:
                    self._failure = error
                    raise
            return self._current.token

    def discard(self) -> bool:
        """Drop a token that the server refused, and return whether a new one can be requested."""
        if self._uses_provider:
            with self._lock, suppress(OSError):
                self._current = _CachedToken()
                self._path.unlink()
        return self._uses_provider

    def _renew(self) -> _CachedToken:
        old, started = self._current, time.time()
        try:
            token, lifetime = request_token(self._settings)
        except ServiceError:
            if time.time() >= old.expires:
                raise
            retry = min(time.time() + _RETRY_SECONDS, old.expires)
            return _CachedToken(old.token, retry, old.expires)
        expires = started + lifetime
        return _CachedToken(token, expires - min(_RENEWAL_MARGIN, lifetime / 2), expires)

    def _load(self) -> _CachedToken:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_CachedToken)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return _CachedToken()

    def _save(self, cached: _CachedToken) -> None:
        self._current = cached
        with suppress(OSError):  # With a read-only home, each process requests its own token.
            write_atomically(self._path, msgspec.json.encode(cached), durable=False)


def _parse_fixed_token(setting: str) -> str:
    if not setting:
        raise AuthenticationError(
            "The server needs a token. Set POIMEN_TOKEN to one from `mem token` on the server, "
            "or set token_url, client_id and client_secret."
        )
    token = setting.strip().removeprefix("Bearer ")
    if not (token and token.isascii() and token.isprintable()) or " " in token:
        raise AuthenticationError(
            "The setting token (POIMEN_TOKEN) has a space or a character that no token has. "
            "Copy it again."
        )
    return token


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None


def request_token(settings: Settings) -> tuple[str, float]:
    """Request a token by the client-credentials grant, and return it with its seconds to live."""
    if not is_safe(settings.token_url):
        raise AuthenticationError(f"token_url must be {SAFE_URL}.")
    if not (settings.client_id and settings.client_secret):
        raise AuthenticationError("token_url needs client_id and client_secret. Set both.")
    form = {
        "grant_type": "client_credentials",
        "client_id": settings.client_id,
        "client_secret": settings.client_secret,
    }
    if settings.client_scope:
        form["scope"] = settings.client_scope
    response = request_provider(settings.token_url, form)
    if response.status >= 500 or response.status in (408, 429):
        raise ServiceError(
            f"The identity provider answered with the status {response.status}. Try again later."
        )
    if response.status != 200:
        raise AuthenticationError(_explain_refusal(response))
    try:
        granted = msgspec.json.decode(response.body, type=_TokenResponse, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise AuthenticationError(
            "token_url gave no token that can be sent. Check that it is the token endpoint."
        ) from None
    return granted.access_token, granted.expires_in or _DEFAULT_LIFETIME


def _explain_refusal(response: HttpResponse) -> str:
    for code, remedy in _REMEDIES.items():
        if f'"{code}"'.encode() in response.body:
            return f"The identity provider refused to issue a token ({code}). {remedy}"
    if 300 <= response.status < 400:
        return (
            "token_url redirects, and the secret is sent nowhere else. "
            "Give the exact address; Authentik's ends in a slash."
        )
    return (
        f"token_url answered with the status {response.status}. "
        "Check it, client_id and client_secret."
    )
