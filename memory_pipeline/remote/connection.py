"""Send operations to a server over HTTP, and raise its error responses as exceptions."""

import json
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlencode, urlsplit

import msgspec

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import (
    InputError,
    PoimenError,
    RateLimitError,
    ServiceError,
    TooLargeError,
    first_line,
)
from memory_pipeline.memory.operations import Operation, R, Route
from memory_pipeline.memory.operations.payloads import PROBLEM_PREFIX, PROBLEM_TYPES, Problem
from memory_pipeline.remote.credentials import Credentials
from memory_pipeline.system.http.client import HttpResponse, fetch
from memory_pipeline.system.http.proxies import route_note
from memory_pipeline.system.text import clean

SHORT_TIMEOUT = 5
"""Seconds to wait for a response when the cache can answer instead."""
DEFAULT_TIMEOUT = 120
LONG_TIMEOUT = 6 * 60 * 60
"""Seconds to wait for ingest and upkeep, whose time grows with the project."""

_CONNECT_TIMEOUT = 3


class ServerConnection:
    """A client of one server. Each request opens its own socket, so threads may share a client."""

    def __init__(self, home: Path, settings: Settings) -> None:
        self.url = _parse_url(settings.url)
        self._credentials = Credentials(home, settings)

    def send(
        self,
        operation: Operation[R],
        *,
        timeout: float | None = None,
        response_type: type[R] | None = None,
    ) -> R:
        """Perform an operation on the server, and return its result."""
        route = cast(Route, operation.route)
        is_long = route.limit in ("ingest", "upkeep")
        timeout = timeout or (LONG_TIMEOUT if is_long else DEFAULT_TIMEOUT)
        response = self._request(operation, route, timeout)
        if response.status == 401 and self._credentials.discard():
            response = self._request(operation, route, timeout)
        try:
            if response.status in (200, 201):
                expected = response_type or operation.response_type()
                return cast(R, msgspec.json.decode(response.body, type=expected))
            raise self._error(msgspec.json.decode(response.body, type=Problem), response)
        except msgspec.DecodeError:
            if response.status == 413:
                raise TooLargeError(
                    f"A proxy before {self.url} refuses so large a request."
                ) from None
            raise ServiceError(
                f"{self.url} answered {response.status}, and not as a Poimen server does. "
                "Check POIMEN_URL, and that the server is up."
            ) from None

    def _request(self, operation: Operation[Any], route: Route, timeout: float) -> HttpResponse:
        target, body = _encode(operation, route)
        headers = {
            "Authorization": f"Bearer {self._credentials.token()}",
            "Content-Type": "application/json",
        }
        try:
            return fetch(
                route.method,
                self.url + target,
                headers=headers,
                content=body,
                timeout=timeout,
                connect_timeout=_CONNECT_TIMEOUT,
            )
        except ConnectionError as error:
            raise ServiceError(
                f"The server {self.url} does not answer ({error}). Check it, and POIMEN_URL."
                + route_note(self.url)
            ) from error

    def _error(self, problem: Problem, response: HttpResponse) -> PoimenError:
        error_type, _ = PROBLEM_TYPES.get(problem.type.removeprefix(PROBLEM_PREFIX), (None, 0))
        if error_type is RateLimitError:
            seconds = response.headers.get("Retry-After", "")
            return RateLimitError(problem.detail, int(seconds) if seconds.isdecimal() else 1)
        if error_type:
            return error_type(problem.detail)
        return ServiceError(f"The server {self.url} answered {response.status}: {problem.detail}")


def _encode(operation: Operation[Any], route: Route) -> tuple[str, bytes | None]:
    """Return the path, with any query string, and the body of an operation's request."""
    try:
        fields = msgspec.to_builtins(operation)
    except (TypeError, RecursionError) as error:
        raise InputError(f"An argument is not plain data: {first_line(error)}.") from error
    if route.method == "GET":
        query = urlencode({name: clean(str(value)) for name, value in fields.items()})
        return f"{route.path}?{query}", None
    return route.path, json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")


def _parse_url(url: str) -> str:
    """Validate the setting `url`. The error omits its value, which may hold a password."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or any(mark in url for mark in "@?# "):
        raise InputError(
            "The setting `url` (POIMEN_URL) must look like https://host:port, with no password "
            "or query. The token goes in POIMEN_TOKEN."
        )
    return url.rstrip("/")
