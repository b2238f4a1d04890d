"""Transports for httpx2, on which Anthropic's and Hugging Face's clients are built.

Left to itself, httpx2 sends loopback and plain HTTP through a proxy, has no SOCKS4, and fails on
some common values of NO_PROXY. These choose the route of each request, redirects included.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpcore2
import httpx2
from httpcore2._backends.anyio import AnyIOStream
from httpcore2._backends.sync import SyncStream

from memory_pipeline.system.http.proxies import Proxy, proxy_for
from memory_pipeline.system.http.tunnels import naming_failures, socks_settings, socks_tunnel


class DownloadTransport(httpx2.BaseTransport):
    """For public files: only a request that has a token counts as private."""

    def __init__(self) -> None:
        self._routes: dict[Proxy | None, httpx2.HTTPTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(str(request.url), is_private="authorization" in request.headers)
        if proxy not in self._routes:
            self._routes[proxy] = _transport(httpx2.HTTPTransport, _SocksBackend, proxy)
        with _naming_http_proxy(proxy):
            return self._routes[proxy].handle_request(request)

    def close(self) -> None:
        for transport in self._routes.values():
            transport.close()


class PrivateTransport(httpx2.AsyncBaseTransport):
    """For requests that are all private."""

    def __init__(self) -> None:
        self._routes: dict[Proxy | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(str(request.url))
        if proxy not in self._routes:
            self._routes[proxy] = _transport(httpx2.AsyncHTTPTransport, _AsyncSocksBackend, proxy)
        with _naming_http_proxy(proxy):
            return await self._routes[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._routes.values():
            await transport.aclose()


def _transport(kind: Any, socks_backend: Any, proxy: Proxy | None) -> Any:
    if proxy and not proxy.scheme.startswith("socks"):
        login = (proxy.user, proxy.password) if proxy.user or proxy.password else None
        return kind(proxy=httpx2.Proxy(str(proxy), auth=login))
    transport = kind()
    if proxy:  # httpx2 has no parameter for the backend that its pool takes.
        transport._pool._network_backend = socks_backend(proxy)
    return transport


@contextmanager
def _naming_http_proxy(proxy: Proxy | None) -> Iterator[None]:
    try:
        yield
    except (httpx2.ProxyError, httpx2.ConnectError) as error:
        if not proxy or proxy.scheme.startswith("socks"):
            raise
        raise httpx2.ConnectError(f"the proxy {proxy} made no connection: {error}") from error


@contextmanager
def _as_connect_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise httpcore2.ConnectError(str(error)) from error


class _SocksBackend(httpcore2.NetworkBackend):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore2.NetworkStream:
        with _as_connect_error():
            return SyncStream(socks_tunnel(self._proxy, host, port, timeout))


class _AsyncSocksBackend(httpcore2.AsyncNetworkBackend):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore2.AsyncNetworkStream:
        from python_socks import ProxyError
        from python_socks.async_.anyio import Proxy as Socks

        with _as_connect_error(), naming_failures(self._proxy, ProxyError):
            socks = Socks(**socks_settings(self._proxy, host))
            tunnel = await socks.connect(host, port, timeout=timeout)
        return AnyIOStream(tunnel)
