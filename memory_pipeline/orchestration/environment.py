"""Set the environment variables and the proxy by which Prefect's clients reach their server.

Prefect reads its address and credential from the environment once, when it is imported. The user's
values are then restored, so that nothing a flow starts inherits Poimen's.
"""

import json
import os
from functools import partial, partialmethod
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import getproxies

from memory_pipeline.domain.errors import InputError
from memory_pipeline.orchestration.address import PrefectServer
from memory_pipeline.system.http import proxies

_SCHEMES = ("http", "https", "socks5", "socks5h")


SERVER_AUTH = "PREFECT_SERVER_API_AUTH_STRING"

_CREDENTIALS = "PREFECT_API_AUTH_STRING", "PREFECT_API_KEY", "PREFECT_CLIENT_CUSTOM_HEADERS"
_NO_CREDENTIALS = dict(zip(_CREDENTIALS, ("", "", "{}"), strict=True))
_RESTORE = "_POIMEN_RESTORE"
"""The variable that carries the user's values into a flow's process, which Prefect starts."""


def client_environment(home: Path, server: PrefectServer) -> dict[str, str]:
    """Return the variables under which flows run on this home and report to that server."""
    env = {"PREFECT_API_URL": server.api}
    # That check makes a client of its own, which `bind_clients` does not reach.
    env["PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED"] = "false"
    if server.is_ours:
        env |= _NO_CREDENTIALS
        env |= {"PREFECT_API_AUTH_STRING": server.auth_string, "PREFECT_HOME": server.folder}
    elif os.environ.get("PREFECT_API_URL", server.api).rstrip("/") != server.api.rstrip("/"):
        env |= _NO_CREDENTIALS  # This shell's credentials are for another server.

    has_credential = any(map(os.environ.get, _CREDENTIALS))
    proxy = proxy_for(server.api, has_credential=has_credential)
    if proxy and urlsplit(server.api).scheme != "https":
        env |= _NO_CREDENTIALS  # The proxy could read a credential from Prefect's own files.
    # The lower-case names outrank the others, and an empty one unsets its pair.
    env |= dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], proxy or "")
    env["no_proxy"] = "" if proxy else "*"

    users = {name: os.environ.get(name) for name in env}
    if server.is_ours:  # The user may have chosen its credential, which is still not for agents.
        chosen = (SERVER_AUTH, "PREFECT_API_AUTH_STRING")
        users |= {name: None for name in chosen if os.environ.get(name) == server.auth_string}
    return env | {"POIMEN_HOME": str(home), _RESTORE: json.dumps(users)}


def restore_users_environment() -> None:
    """Pin Prefect's clients to their settings, then undo `client_environment` in this process."""
    if not (users := os.environ.pop(_RESTORE, None)):
        return
    bind_clients(getproxies().get("all"))  # This imports Prefect.
    for name, value in json.loads(users).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def proxy_for(api: str, *, has_credential: bool) -> str | None:
    """Return the proxy that the user's variables name for a server, or `None` to go directly."""
    # A proxy can read plain HTTP, so a credential passes through one only inside TLS.
    try:
        url = urlsplit(api)
        proxy = proxies.proxy_for(api, is_private=has_credential or "@" in url.netloc)
    except proxies.ProxySettingError as error:
        raise InputError(f"{error}.") from error
    except (KeyError, ValueError) as error:
        raise InputError("PREFECT_API_URL must look like https://host:port/api.") from error
    if not proxy:
        return None
    if (scheme := proxy.scheme) not in _SCHEMES:
        raise InputError(
            f"Prefect's client cannot reach {url.hostname} through a {scheme} proxy. Name one of "
            f"the kinds {', '.join(_SCHEMES)} in {url.scheme.upper()}_PROXY, or add that host to "
            "NO_PROXY."
        )
    login = ":".join(quote(part, safe="") for part in (proxy.user, proxy.password))
    prefix = f"{login}@" if proxy.user or proxy.password else ""
    return f"{scheme}://{prefix}{proxies.authority(proxy.host, proxy.port)}"


def bind_clients(proxy: str | None) -> None:
    """Make Prefect's clients in this process use this proxy, whatever the variables say."""
    # Prefect has no setting for this, and the variables must stay the user's for all other clients.
    from prefect._internal import websockets
    from prefect.client.base import PrefectHttpxAsyncClient, PrefectHttpxSyncClient

    for client in (PrefectHttpxAsyncClient, PrefectHttpxSyncClient):
        bound = partialmethod(client.__init__, proxy=proxy, trust_env=False)
        client.__init__ = bound  # type: ignore[method-assign,assignment]
    vars(websockets)["connect"] = partial(vars(websockets)["connect"], proxy=proxy)
