"""What stands in front of our Prefect server: the Host, the Origin, and the sign-in link."""

import base64
import hmac
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from memory_pipeline.orchestration.address import SIGN_IN_PATH, Server

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
# Prefect's own sign-in form keeps the credential under this name. Unlike a cookie, local storage
# is not shared with the other ports of the host.
_SIGN_IN_PAGE = """<!doctype html><title>Signing in</title>
<script>localStorage.setItem("prefect-password", "{token}"); location.replace("/")</script>"""


class Guard:
    """Prefect checks the credential itself, but answers to any name and any site's page."""

    def __init__(self, app: ASGIApp, server: Server, origins: list[str]) -> None:
        self._app, self._server, self._origins = app, server, origins
        self._names = {*_LOOPBACK_NAMES, *(_name_in(urlsplit(url).netloc) for url in origins)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp = self._app
        if scope["type"] != "lifespan":
            request = HTTPConnection(scope)
            if refusal := self._refusal(request):
                answer = refusal if scope["type"] == "http" else WebSocketClose()
            elif scope["type"] == "http" and scope["path"] == SIGN_IN_PATH:
                answer = self._sign_in(request)
        await answer(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        host = request.headers.get("Host", "")
        if _name_in(host) not in self._names:
            return PlainTextResponse(f"This server is at {self._server.ui}.", 421)
        own_origins = {*self._origins, f"http://{host}"}  # A tunnel may have another port.
        if not own_origins.issuperset(request.headers.getlist("Origin")):
            return PlainTextResponse("This server answers only its own pages.", 403)
        return None

    def _sign_in(self, request: HTTPConnection) -> Response:
        key = request.query_params.get("key", "")
        if not hmac.compare_digest(key.encode(), self._server.link_key.encode()):
            advice = "This link is out of date. `poimen prefect` prints the current one."
            return PlainTextResponse(advice, 401, _PRIVATE)
        token = base64.b64encode(self._server.auth_string.encode()).decode()
        return HTMLResponse(_SIGN_IN_PAGE.format(token=token), headers=_PRIVATE)


def _name_in(host: str) -> str:
    name, _, port = host.rpartition(":")
    return (name if port.isdigit() else host).lower()
