"""Ask an identity provider for something, as both the server and its clients do."""

from contextlib import closing
from http.client import HTTPException, IncompleteRead
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.system.http.connections import connect

TIMEOUT = 5.0
SAFE_URL = "an https URL without a password (plain http is for loopback only)"

_MAX_BYTES = 1 << 20


class Answer(NamedTuple):
    status: int
    body: bytes


def is_safe(url: str) -> bool:
    """Whether secrets may be sent to this address, and keys from it believed."""
    try:
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url
        if not (is_plain and parts.hostname) or "@" in parts.netloc or parts.port == 0:
            return False
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(url))


def ask(url: str, form: dict[str, str] | None = None) -> Answer:
    """GET a document, or POST a form. A redirect is an answer like any other, never followed."""
    parts, headers = urlsplit(url), {"Accept": "application/json", "User-Agent": "poimen"}
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    content = urlencode(form, errors="surrogateescape").encode() if form else None
    if form:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    try:
        with closing(connect(url, TIMEOUT)) as connection:
            connection.request("POST" if form else "GET", target, content, headers)
            response = connection.getresponse()
            body = response.read(_MAX_BYTES)
            if response.length and len(body) < _MAX_BYTES:
                raise IncompleteRead(body)
            return Answer(response.status, body)
    except (OSError, HTTPException, UnicodeError) as error:
        # What is not HTTP is not quoted: it might be an echo of the request.
        cause = "a broken answer" if isinstance(error, HTTPException) else error
        raise ServiceError(
            f"Cannot reach the identity provider at {parts.netloc}: {cause}."
        ) from error


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
