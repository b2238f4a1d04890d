"""The connection to an OpenSearch cluster: pooling, proxies, timeouts and error messages."""

import re
from base64 import b64encode
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode, urlsplit

import httpx2
import opensearchpy
from opensearchpy import exceptions
from opensearchpy.helpers import ScanError

from memory_pipeline.domain.errors import InputError
from memory_pipeline.index import LexicalSearchError
from memory_pipeline.index.servers.circuit_breaker import CircuitBreaker
from memory_pipeline.system.http.client import ProxyTransport

PING_SECONDS = 2
_TIMEOUT_SECONDS = 30
_WRITE_BLOCKS = "index.blocks.write,index.blocks.read_only*"
_CLIENT_ERRORS = (exceptions.OpenSearchException, AttributeError, LookupError, TypeError)
"""The last three are raised, here or in the client, by a response of an unexpected shape."""


class OpenSearch:
    def __init__(self, url: str) -> None:
        try:
            self._client = _client(url)
        except ValueError:
            raise InputError(
                "`opensearch_url` is not a URL such as https://user:password@host:9200. "
                "Percent-encode any punctuation in the password."
            ) from None
        self._breaker = CircuitBreaker(self._times_out)
        self._refusals: dict[str, CircuitBreaker] = {}

    @contextmanager
    def calling(self) -> Iterator[opensearchpy.OpenSearch]:
        """Yield the client, and turn any of its errors into `LexicalSearchError`."""
        self._breaker.require_closed()
        try:
            yield self._client
        except _CLIENT_ERRORS as error:
            if _is_timeout(error):
                self._breaker.trip(_translate_error(error))
            raise _translate_error(error) from None

    @contextmanager
    def writing(self, alias: str, index: str) -> Iterator[opensearchpy.OpenSearch]:
        """Yield the client for a write. A refusal blocks the alias until a test write succeeds."""
        with self.calling() as client:
            try:
                yield client
            except exceptions.TransportError as error:
                if _is_refusal(error):
                    self._refusals[alias] = CircuitBreaker(partial(self._refuses_writes, index))
                    self._refusals[alias].trip(_translate_error(error))
                raise

    def require_writable(self, alias: str) -> None:
        if refusal := self._refusals.get(alias):
            refusal.require_closed()

    def require_reachable(self) -> None:
        with self.calling() as client:
            client.info(request_timeout=PING_SECONDS)

    def probe(self) -> None:
        """Raise `ServiceError` unless the cluster answers promptly and accepts writes."""
        try:
            if "number" not in self._client.info(request_timeout=PING_SECONDS)["version"]:
                raise LookupError
            blocks = self._client.indices.get_settings(
                index="poimen-*",
                name=_WRITE_BLOCKS,
                flat_settings=True,
                request_timeout=PING_SECONDS,
            )
            if any("true" in index["settings"].values() for index in blocks.values()):
                raise exceptions.TransportError(403, "cluster_block_exception", None)
        except _CLIENT_ERRORS as error:
            raise _translate_error(error) from None
        for alias in list(self._refusals):
            self.require_writable(alias)

    def _refuses_writes(self, index: str) -> bool:
        """Return whether an index refuses writes, by deleting a document that does not exist."""
        try:
            self._client.delete(index=index, id="nothing", request_timeout=PING_SECONDS)
        except _CLIENT_ERRORS as error:
            return _is_refusal(error)
        return False

    def _times_out(self) -> bool:
        try:
            self._client.info(request_timeout=PING_SECONDS)
        except _CLIENT_ERRORS as error:
            return _is_timeout(error)
        return False


class _HttpxConnection(opensearchpy.Connection):
    """opensearch-py's connection to one node, over the HTTP client that honours proxy settings."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._http = httpx2.Client(transport=ProxyTransport(), headers=self.headers)

    def perform_request(
        self,
        method: str,
        url: str,
        params: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        timeout: float | None = None,
        ignore: Collection[int] = (),
        headers: Mapping[str, str] | None = None,
    ) -> tuple[int, Mapping[str, str], str]:
        url = self.host + self.url_prefix + url + (f"?{urlencode(params)}" if params else "")
        try:
            response = self._http.request(
                method, url, content=body, headers=headers, timeout=timeout or self.timeout
            )
        except httpx2.TimeoutException as error:
            raise exceptions.ConnectionTimeout("TIMEOUT", str(error), error) from error
        except (httpx2.RequestError, httpx2.InvalidURL, OSError) as error:
            is_tls = "[SSL" in str(error)
            error_type = exceptions.SSLError if is_tls else exceptions.ConnectionError
            raise error_type("N/A", str(error), error) from error
        status = response.status_code
        if not response.is_success and status not in ignore:
            self._raise_error(status, response.text, response.headers.get("Content-Type"))
        return status, response.headers, response.text

    def close(self) -> None:
        self._http.close()


def _client(url: str) -> opensearchpy.OpenSearch:
    """Build a client for a URL. Raise `ValueError` if the URL is malformed."""
    parts = urlsplit(url)
    # An "@" after the host means that the password held a "/", and was taken for a path.
    is_well_formed = "@" not in parts.path + parts.query + parts.fragment and parts.port != 0
    if not (is_well_formed and parts.scheme in ("http", "https") and parts.hostname):
        raise ValueError
    # The client's `http_auth` needs a password, and takes only Latin-1. OpenSearch reads UTF-8.
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    headers = {"authorization": f"Basic {b64encode(login).decode()}"}
    return opensearchpy.OpenSearch(
        [parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()],
        headers=headers if parts.username or parts.password else None,
        timeout=_TIMEOUT_SECONDS,
        max_retries=1,
        connection_class=_HttpxConnection,
    )


def _is_timeout(error: Exception) -> bool:
    return isinstance(error, exceptions.ConnectionTimeout) or (
        isinstance(error, exceptions.ConnectionError) and "timed out" in str(error.error)
    )


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, exceptions.TransportError) and (
        error.status_code == 429 or error.error == "cluster_block_exception"
    )


def _translate_error(error: Exception) -> LexicalSearchError:
    if _is_timeout(error):
        cause = "it does not answer"
    elif isinstance(error, exceptions.SSLError):
        cause = "the TLS connection failed"
    elif isinstance(error, exceptions.ConnectionError):
        by_proxy = re.search(r"(the proxy |\w+_PROXY )[^'\"]+", str(error))
        cause = by_proxy[0] if by_proxy else "the connection failed"
    elif isinstance(error, exceptions.AuthenticationException):
        cause = "it does not accept the user and password"
    elif _is_refusal(error):
        cause = f"it refuses work ({error.args[1]!s:.80}), as on a full disk or under overload"
    elif isinstance(error, exceptions.TransportError):
        cause = f"it answers {' '.join(str(error).split())[:240]}"
    elif isinstance(error, ScanError):
        cause = "it did not carry out a request"
    else:
        cause = "its answer is not that of an OpenSearch"
    return LexicalSearchError(
        f"Cannot use OpenSearch: {cause}. Check the server and `opensearch_url`."
    )
