"""Ask an identity provider for something, as both the server and its clients do."""

from http.client import HTTPException, IncompleteRead
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from memory_pipeline.errors import ServiceError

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
    opener = OpenerDirector()
    for handler in (ProxyHandler({} if _is_loopback(url) else None), HTTPHandler(), HTTPSHandler()):
        opener.add_handler(handler)
    content = urlencode(form, errors="surrogateescape").encode() if form else None
    request = Request(url, content, {"Accept": "application/json", "User-Agent": "poimen"})
    try:
        with opener.open(request, timeout=TIMEOUT) as response:
            body = response.read(_MAX_BYTES)
            if response.length and len(body) < _MAX_BYTES:
                raise IncompleteRead(body)
            return Answer(response.status, body)
    except (OSError, HTTPException, UnicodeError) as error:
        # What is not HTTP is not quoted: it might be an echo of the request.
        cause = "a broken answer" if isinstance(error, HTTPException) else error
        raise ServiceError(
            f"Cannot reach the identity provider at {urlsplit(url).netloc}: "
            f"{getattr(cause, 'reason', cause)}."
        ) from error


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
