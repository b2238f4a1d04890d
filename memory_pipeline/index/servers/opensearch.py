"""A process's connections to one OpenSearch cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import opensearchpy
from opensearchpy import exceptions

from memory_pipeline.errors import InputError
from memory_pipeline.index import NoWordSearchError
from memory_pipeline.index.servers.breaker import Breaker

GREETING_SECONDS = 2
_PATIENCE_SECONDS = 30
_POOL_SIZE = 40


class OpenSearch:
    def __init__(self, url: str) -> None:
        if not _is_address(url):
            raise InputError(
                "`opensearch_url` is not a URL such as https://user:password@host:9200. "
                "Percent-encode any punctuation in the password."
            )
        self._client = opensearchpy.OpenSearch(
            [url], timeout=_PATIENCE_SECONDS, max_retries=1, pool_maxsize=_POOL_SIZE
        )
        self._breaker = Breaker(self._hangs)

    @contextmanager
    def calling(self) -> Iterator[opensearchpy.OpenSearch]:
        """The client. Whatever goes wrong with it raises `NoWordSearchError`."""
        self._breaker.require_closed()
        try:
            yield self._client
        except exceptions.OpenSearchException as error:
            if _is_timeout(error):
                self._breaker.trip(_fault(error))
            raise _fault(error) from None

    def probe(self) -> None:
        """Raises `ServiceError` unless the cluster answers promptly."""
        try:
            self._client.info(request_timeout=GREETING_SECONDS)
        except exceptions.OpenSearchException as error:
            raise _fault(error) from None

    def _hangs(self) -> bool:
        try:
            self._client.info(request_timeout=GREETING_SECONDS)
        except exceptions.OpenSearchException as error:
            return _is_timeout(error)
        return False


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        # An "@" after the host means that the password held a "/", and was taken for a path.
        is_whole = "@" not in parts.path + parts.query + parts.fragment and parts.port != 0
    except ValueError:
        return False
    return is_whole and parts.scheme in ("http", "https") and bool(parts.hostname)


def _is_timeout(error: Exception) -> bool:
    return isinstance(error, exceptions.ConnectionTimeout) or (
        isinstance(error, exceptions.ConnectionError) and "timed out" in str(error.error)
    )


def _fault(error: Exception) -> NoWordSearchError:
    if _is_timeout(error):
        cause = "it does not answer"
    elif isinstance(error, exceptions.SSLError):
        cause = "the TLS connection failed"
    elif isinstance(error, exceptions.ConnectionError):
        cause = "the connection failed"
    elif isinstance(error, exceptions.AuthenticationException):
        cause = "it does not accept the user and password"
    elif isinstance(error, exceptions.TransportError):
        cause = f"it answers {' '.join(str(error).split())[:240]}"
    else:
        cause = "it did not carry out a request"
    return NoWordSearchError(
        f"Cannot use OpenSearch: {cause}. Check the server and `opensearch_url`."
    )
