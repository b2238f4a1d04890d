"""Choose the proxy for a request, from HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."""

import os
import socket
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

PORTS = {"http": 80, "https": 443} | dict.fromkeys(("socks4", "socks4a", "socks5", "socks5h"), 1080)

_SCHEME_ALIASES = {"socks": "socks5"}  # As GNOME sets it.


class ProxySettingError(OSError):
    """A proxy variable is malformed. Callers treat this like any failure to connect."""


class Proxy(NamedTuple):
    scheme: str
    host: str
    port: int
    user: str
    password: str

    def __repr__(self) -> str:
        """Return the proxy's URL without the user and password."""
        return f"{self.scheme}://{authority(self.host, self.port)}"


def proxy_for(url: str, *, is_private: bool = True) -> Proxy | None:
    """Return the proxy for a URL, or `None` to connect directly."""
    # A proxy can read plain HTTP, so a private request uses one only for HTTPS.
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    if (is_private and parts.scheme != "https") or _is_this_machine(host):
        return None
    named = getproxies()
    kind = next((kind for kind in (parts.scheme, "all") if named.get(kind, "").strip()), None)
    if not kind or _is_exempt(host, parts.port or PORTS[parts.scheme]) or proxy_bypass(host):
        return None
    return _parsed(named[kind].strip(), f"{kind.upper()}_PROXY")


def route_note(url: str) -> str:
    """Return a sentence to add to an error if a plain HTTP request bypassed the user's proxy."""
    parts = urlsplit(url)
    names = ("http_proxy", "all_proxy")
    is_named = any(value and name.lower() in names for name, value in os.environ.items())
    if parts.scheme != "http" or not is_named or _is_this_machine(parts.hostname or ""):
        return ""
    return " Plain http is not sent through a proxy, which could read it. To use yours, give https."


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_this_machine(host: str) -> bool:
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    is_localhost = f".{host}".endswith((".localhost", ".localhost.localdomain", ".ip6-localhost"))
    return is_localhost or host == socket.gethostname().lower()


def _address(host: str) -> IPv4Address | IPv6Address | None:
    """Parse a host as an IP address, even a short one such as `127.1`, or return `None`."""
    with suppress(ValueError):
        address = ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def _is_exempt(host: str, port: int) -> bool:
    listed = " ".join(os.environ.get(name, "") for name in ("no_proxy", "NO_PROXY"))
    entries = listed.lower().replace(",", " ").replace(";", " ").split()
    return any(_covers(entry.rpartition("://")[2].rstrip("/"), host, port) for entry in entries)


def _covers(entry: str, host: str, port: int) -> bool:
    """Return whether an entry of NO_PROXY names a host: by its domain, address or network."""
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    entry = entry.replace("[", "").replace("]", "")
    with suppress(ValueError):
        network, address = ip_network(entry, strict=False), _address(host)
        return address is not None and address in network
    domain = entry.removeprefix("*.").strip(".")
    return fnmatchcase(host, domain) or fnmatchcase(host, f"*.{domain}")


def _parsed(value: str, variable: str) -> Proxy:
    """Parse a proxy variable. The error omits the value, which may hold a password."""
    scheme, _, rest = value.partition("://") if "://" in value else ("http", "", value)
    scheme = _SCHEME_ALIASES.get(scheme.lower(), scheme.lower())
    login, _, place = rest.rpartition("@")  # People leave `/`, `#` and `@` in passwords.
    user, _, password = login.partition(":")
    with suppress(ValueError):
        parts = urlsplit(f"//{place}")
        if scheme in PORTS and parts.hostname and value.isprintable() and " " not in place:
            port = parts.port or PORTS[scheme]
            return Proxy(scheme, parts.hostname, port, unquote(user), unquote(password))
    raise ProxySettingError(
        f"{variable} must look like http://host:port, or start with https, socks4 or socks5"
    )
