"""Protected-resource metadata (RFC 9728), from which a client learns where to get a token."""

from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from memory_pipeline.config.settings import Settings
from memory_pipeline.server.host import Host
from memory_pipeline.server.origins import public_origin

_WELL_KNOWN, _MCP = "/.well-known/oauth-protected-resource", "/mcp"
PATHS = _WELL_KNOWN, _WELL_KNOWN + _MCP
"""The metadata's paths for the two resources: the whole API, and `/mcp`."""


def routes(host: Host) -> list[Route]:
    settings = host.settings

    def metadata(http: Request) -> JSONResponse:
        path = http.scope["path"].removeprefix(_WELL_KNOWN)
        document: dict[str, object] = {
            "resource": public_origin(http, settings.console_hosts) + path + _query(http, path),
            "resource_name": "Poimen",
            "bearer_methods_supported": ["header"],
        }
        # Without an issuer, tokens come from `mem token` and not from OAuth.
        if issuer := host.authenticator.issuer():
            document["authorization_servers"] = [issuer]
            document["scopes_supported"] = settings.client_scope.split()
        return JSONResponse(document, headers={"Cache-Control": "no-store"})

    return [Route(path, metadata) for path in PATHS]


def challenge(http: Request, settings: Settings) -> str:
    """Return the `WWW-Authenticate` header of a 401."""
    path = _MCP if http.scope["path"] == _MCP else ""
    url = public_origin(http, settings.console_hosts) + _WELL_KNOWN + path + _query(http, path)
    was_sent = http.headers.get("Authorization", "").lower().startswith("bearer ")
    error = 'error="invalid_token", ' if was_sent else ""
    return f'Bearer {error}resource_metadata="{url}"'


def _query(http: Request, path: str) -> str:
    """Return the query string to keep in `resource`, which must equal the URL that was called."""
    project = http.query_params.get("project") if path == _MCP else None
    return f"?{urlencode({'project': project})}" if project else ""
