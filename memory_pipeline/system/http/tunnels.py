"""Open a connection to a host through a proxy."""

import socket
import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Any, cast

from memory_pipeline.domain.errors import first_line
from memory_pipeline.system.http.proxies import Proxy, authority


def tls_tunnel(
    proxy: Proxy, host: str, port: int, timeout: float | None, context: ssl.SSLContext
) -> socket.socket:
    """Return a socket that speaks TLS with the host, which the proxy cannot read."""
    if proxy.scheme.startswith("socks"):
        tunnel = socks_tunnel(proxy, host, port, timeout)
    else:
        tunnel = _http_tunnel(proxy, host, port, timeout, context)
    if proxy.scheme != "https":
        return context.wrap_socket(tunnel, server_hostname=host)
    from urllib3.util.ssltransport import SSLTransport  # `ssl` cannot wrap a socket twice.

    with ExitStack() as on_failure:
        on_failure.enter_context(tunnel)
        inner = SSLTransport(tunnel, context, server_hostname=host)
        on_failure.pop_all()
    return cast(socket.socket, inner)


def socks_tunnel(proxy: Proxy, host: str, port: int, timeout: float | None) -> socket.socket:
    """Return a plain socket to the host."""
    from python_socks import ProxyError
    from python_socks.sync import Proxy as Socks

    with naming_failures(proxy, ProxyError):
        return Socks(**socks_settings(proxy, host)).connect(host, port, timeout)


def socks_settings(proxy: Proxy, host: str) -> dict[str, Any]:
    """Return python-socks' arguments. The proxy looks the host up, unless it is a SOCKS4 one."""
    from python_socks import ProxyType

    return {
        "proxy_type": ProxyType.SOCKS4 if proxy.scheme.startswith("socks4") else ProxyType.SOCKS5,
        "host": proxy.host,
        "port": proxy.port,
        "username": proxy.user,
        "password": proxy.password,
        "rdns": proxy.scheme != "socks4" or not _resolves(host),
    }


def _http_tunnel(
    proxy: Proxy, host: str, port: int, timeout: float | None, context: ssl.SSLContext
) -> socket.socket:
    target = authority(host if host.isascii() else host.encode("idna").decode(), port)
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.user or proxy.password:
        login = b64encode(f"{proxy.user}:{proxy.password}".encode()).decode()
        lines.append(f"Proxy-Authorization: Basic {login}")
    with naming_failures(proxy, HTTPException), ExitStack() as on_failure:
        tunnel = on_failure.enter_context(
            socket.create_connection((proxy.host, proxy.port), timeout)
        )
        if proxy.scheme == "https":
            tunnel = on_failure.enter_context(
                context.wrap_socket(tunnel, server_hostname=proxy.host)
            )
        tunnel.sendall("\r\n".join([*lines, "", ""]).encode())
        with closing(HTTPResponse(tunnel, method="CONNECT")) as answer:
            answer.begin()
        if not 200 <= answer.status < 300:
            hint = ", so check its user and password" if answer.status == 407 else ""
            raise HTTPException(f"it answered {answer.status}{hint}")
        on_failure.pop_all()
    return tunnel


def _resolves(host: str) -> bool:
    """Where only the proxy can look a name up, SOCKS4's extension for names is all that is left."""
    try:
        return bool(socket.getaddrinfo(host, None, socket.AF_INET))
    except socket.gaierror:
        return False


@contextmanager
def naming_failures(proxy: Proxy, own_error: type[Exception]) -> Iterator[None]:
    """Raise whatever keeps a tunnel from opening as an `OSError` that names the proxy."""
    try:
        yield
    except (OSError, ValueError, own_error) as error:
        kind = TimeoutError if isinstance(error, TimeoutError) else ConnectionError
        raise kind(f"the proxy {proxy} made no connection: {first_line(error)}") from error
