"""Connections of the standard library's HTTP client, which is the quickest to import."""

import ssl
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from memory_pipeline.system.http.proxies import proxy_for


def connect(url: str, timeout: float) -> HTTPConnection:
    """Return an open connection to a URL's server. It follows no redirect. Raises `OSError`."""
    parts = urlsplit(url)
    if parts.scheme != "https":
        connection = HTTPConnection(parts.netloc, timeout=timeout)
        connection.connect()
        return connection
    context = ssl.create_default_context()
    connection = HTTPSConnection(parts.netloc, timeout=timeout, context=context)
    if proxy := proxy_for(url):
        from memory_pipeline.system.http.tunnels import tls_tunnel

        connection.sock = tls_tunnel(proxy, connection.host, connection.port, timeout, context)
    else:
        connection.connect()
    return connection
