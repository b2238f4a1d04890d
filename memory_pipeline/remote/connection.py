"""Call a server's routes. A problem document is raised as the error that it stands for."""

import json
from pathlib import Path
from typing import TypeVar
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
from memory_pipeline.memory.operations import PROBLEM, PROBLEMS, Problem, Request
from memory_pipeline.remote.credentials import Credentials
from memory_pipeline.system.http.client import HttpResponse, fetch
from memory_pipeline.system.http.proxies import route_note
from memory_pipeline.system.text import clean

T = TypeVar("T")

SHORT_TIMEOUT, DEFAULT_TIMEOUT, LONG_TIMEOUT = 5, 120, 6 * 60 * 60
"""Seconds to wait for an answer: if the cache can stand in, as a rule, and for bulk work."""

_CONNECT_SECONDS = 3


class ServerConnection:
    """May be shared between threads: each call has a connection of its own."""

    def __init__(self, home: Path, settings: Settings) -> None:
        self.url = _checked(settings.url)
        self._credentials = Credentials(home, settings)

    def call(self, request: Request, answer: type[T], *, wait: float = DEFAULT_TIMEOUT) -> T:
        reply = self._send(request, wait)
        if reply.status == 401 and self._credentials.discard():
            reply = self._send(request, wait)
        try:
            if reply.status in (200, 201):
                return msgspec.json.decode(reply.body, type=answer)
            raise self._error(msgspec.json.decode(reply.body, type=Problem), reply)
        except msgspec.DecodeError:
            if reply.status == 413:
                raise TooLargeError(
                    f"A proxy before {self.url} refuses so large a request."
                ) from None
            raise ServiceError(
                f"{self.url} answered {reply.status}, and not as a Poimen server does. "
                "Check POIMEN_URL, and that the server is up."
            ) from None

    def _send(self, request: Request, wait: float) -> HttpResponse:
        target, body = _encoded(request)
        headers = {
            "Authorization": f"Bearer {self._credentials.token()}",
            "Content-Type": "application/json",
        }
        try:
            return fetch(
                request.method,
                self.url + target,
                headers=headers,
                content=body,
                timeout=wait,
                connect_timeout=_CONNECT_SECONDS,
            )
        except ConnectionError as error:
            raise ServiceError(
                f"The server {self.url} does not answer ({error}). Check it, and POIMEN_URL."
                + route_note(self.url)
            ) from error

    def _error(self, problem: Problem, reply: HttpResponse) -> PoimenError:
        kind, _ = PROBLEMS.get(problem.type.removeprefix(PROBLEM), (None, 0))
        if kind is RateLimitError:
            retry_after = reply.headers.get("Retry-After", "")
            seconds = int(retry_after) if retry_after.isdecimal() else 1
            return RateLimitError(problem.detail, seconds)
        if kind is None:
            return ServiceError(f"The server {self.url} answered {reply.status}: {problem.detail}")
        return kind(problem.detail)


def _encoded(request: Request) -> tuple[str, bytes | None]:
    try:
        fields = msgspec.to_builtins(request)
    except (TypeError, RecursionError) as error:
        raise InputError(f"An argument is not plain data: {first_line(error)}.") from error
    if request.method == "GET":
        query = urlencode({name: clean(str(value)) for name, value in fields.items()})
        return f"{request.route}?{query}", None
    return request.route, json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")


def _checked(url: str) -> str:
    """The URL is left out of the error, since a password may be in it."""
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not url.isprintable() or any(mark in url for mark in "@?# "):
        raise InputError(
            "The setting `url` (POIMEN_URL) must look like https://host:port, with no password "
            "or query. The token goes in POIMEN_TOKEN."
        )
    return url.rstrip("/")
