"""The proxy, if any, through which Prefect's clients reach their server."""

from functools import partial, partialmethod
from urllib.parse import quote, urlsplit

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.http import proxies

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(api: str, *, has_credential: bool) -> str | None:
    """Return the proxy that the user's variables name for a server, or `None` to go directly.

    A proxy can read plain HTTP, so a credential passes through one only inside TLS.
    """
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
    """Have Prefect's clients in this process use this proxy, whatever the variables say.

    Prefect has no setting for it, and the variables must stay the user's for all other clients.
    """
    from prefect._internal import websockets
    from prefect.client.base import PrefectHttpxAsyncClient, PrefectHttpxSyncClient

    for client in (PrefectHttpxAsyncClient, PrefectHttpxSyncClient):
        bound = partialmethod(client.__init__, proxy=proxy, trust_env=False)
        client.__init__ = bound  # type: ignore[method-assign,assignment]
    vars(websockets)["connect"] = partial(vars(websockets)["connect"], proxy=proxy)
