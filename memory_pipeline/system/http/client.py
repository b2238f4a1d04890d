"""The HTTP client: httpx2, with a transport that picks the proxy for each request.

By default httpx2 sends loopback and plain HTTP traffic through a proxy, lacks SOCKS4, and fails on
some common values of NO_PROXY. The libraries for Anthropic, Hugging Face and OpenSearch are given
these transports too.
"""

import os
import re
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpcore2
import httpx2
from httpcore2._backends.sync import SyncStream

from memory_pipeline.domain.errors import first_line
from memory_pipeline.system.http.proxies import Proxy, proxy_for


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def fetch(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str],
    content: bytes | None = None,
    timeout: float,
    connect_timeout: float | None = None,
    max_bytes: int | None = None,
) -> HttpResponse:
    """Send one request that may hold secrets, and return the response without following redirects.

    The body is cut at `max_bytes`. Raises `ConnectionError` if no complete response arrives.
    """
    timeouts = httpx2.Timeout(timeout, connect=connect_timeout or timeout)
    headers = {"User-Agent": "poimen", "Accept-Encoding": "identity", **headers}
    try:
        with (
            httpx2.Client(transport=ProxyTransport(), timeout=timeouts) as client,
            client.stream(method, url, headers=headers, content=content) as response,
        ):
            body = bytearray()
            for chunk in response.iter_raw():
                body += chunk
                if max_bytes is not None and len(body) >= max_bytes:
                    break
            return HttpResponse(response.status_code, response.headers, bytes(body[:max_bytes]))
    except httpx2.ProtocolError as error:
        # The error quotes the bytes, which may echo the request and its secrets.
        raise ConnectionError("a broken answer") from error
    except (httpx2.TransportError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise ConnectionError(re.sub(r"^\[Errno -?\d+\] ", "", first_line(error))) from error


class ProxyTransport(httpx2.BaseTransport):
    """A transport that sends each request, redirects included, by the route of `proxy_for`.

    With `public`, a request without an Authorization header may use a proxy even in plain HTTP.
    """

    def __init__(self, *, public: bool = False) -> None:
        self._public = public
        self._pools: dict[tuple[str, Proxy | None], httpx2.HTTPTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        is_private = not self._public or "authorization" in request.headers
        proxy = proxy_for(str(request.url), is_private=is_private)
        route = request.url.scheme, proxy
        if route not in self._pools:
            self._pools[route] = _open_pool(httpx2.HTTPTransport, _SocksBackend, *route)
        with _blame_proxy(proxy):
            return self._pools[route].handle_request(request)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


class AsyncProxyTransport(httpx2.AsyncBaseTransport):
    """The asynchronous `ProxyTransport`, for requests that may hold secrets."""

    def __init__(self) -> None:
        self._pools: dict[tuple[str, Proxy | None], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(str(request.url))
        route = request.url.scheme, proxy
        if route not in self._pools:
            self._pools[route] = _open_pool(httpx2.AsyncHTTPTransport, _AsyncSocksBackend, *route)
        with _blame_proxy(proxy):
            return await self._pools[route].handle_async_request(request)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


def _open_pool(transport_type: Any, socks_backend: Any, scheme: str, proxy: Proxy | None) -> Any:
    # Loading the certificates takes longer than a whole request in plain HTTP.
    verify: bool | ssl.SSLContext = scheme == "https"
    if verify and os.environ.get("SSL_CERT_FILE"):
        verify = ssl.create_default_context()  # Unlike httpx2, this keeps the system's authorities.
    if proxy and not proxy.scheme.startswith("socks"):
        login = (proxy.user, proxy.password) if proxy.user or proxy.password else None
        return transport_type(verify, proxy=httpx2.Proxy(str(proxy), auth=login))
    transport = transport_type(verify)
    if proxy:  # httpx2 has no parameter for its pool's network backend.
        transport._pool._network_backend = socks_backend(proxy)
    return transport


@contextmanager
def _blame_proxy(proxy: Proxy | None) -> Iterator[None]:
    """Name the proxy, if there is one, in the error of a connection that fails."""
    try:
        yield
    except (httpx2.ProxyError, httpx2.ConnectError) as error:
        if not proxy:
            raise
        hint = ", so check its user and password" if str(error).startswith("407") else ""
        message = f"the proxy {proxy} made no connection: {first_line(error)}{hint}"
        raise httpx2.ConnectError(message) from error


class _SocksBackend(httpcore2.NetworkBackend):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore2.NetworkStream:
        from python_socks.sync import Proxy as Socks

        with _socks_options(self._proxy, host) as options:
            return SyncStream(Socks(**options).connect(host, port, timeout))


class _AsyncSocksBackend(httpcore2.AsyncNetworkBackend):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore2.AsyncNetworkStream:
        from httpcore2._backends.anyio import AnyIOStream
        from python_socks.async_.anyio import Proxy as Socks

        with _socks_options(self._proxy, host) as options:
            return AnyIOStream(await Socks(**options).connect(host, port, timeout=timeout))


@contextmanager
def _socks_options(proxy: Proxy, host: str) -> Iterator[dict[str, Any]]:
    """Yield the options for a SOCKS proxy, and turn the block's errors into `ConnectError`."""
    from python_socks import ProxyError, ProxyType

    version = ProxyType.SOCKS4 if proxy.scheme.startswith("socks4") else ProxyType.SOCKS5
    try:
        yield {
            "proxy_type": version,
            "host": proxy.host,
            "port": proxy.port,
            "username": proxy.user,
            "password": proxy.password,
            # Plain SOCKS4 takes only addresses. Its extension for names is the last resort.
            "rdns": proxy.scheme != "socks4" or not _resolves(host),
        }
    except (OSError, ValueError, ProxyError) as error:
        raise httpcore2.ConnectError(first_line(error)) from error


def _resolves(host: str) -> bool:
    try:
        return bool(socket.getaddrinfo(host, None, socket.AF_INET))
    except socket.gaierror:
        return False
