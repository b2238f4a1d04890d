"""The process of a Prefect server that Poimen starts, behind Host and Origin checks.

It binds its port before announcing it, and withdraws the announcement before releasing the port. So
whatever answers at an announced address is this server.
"""

import base64
import hmac
import os
import secrets
import signal
import socket
import sys
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from memory_pipeline.orchestration import address
from memory_pipeline.orchestration.address import HOST, SIGN_IN_PATH, PrefectServer
from memory_pipeline.orchestration.environment import SERVER_AUTH, bind_clients

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
# Prefect's own sign-in form keeps the credential under this name. Unlike a cookie, local storage
# is not shared with the other ports of the host.
_SIGN_IN_PAGE = """<!doctype html><title>Signing in</title>
<script>localStorage.setItem("prefect-password", "{token}"); location.replace("/")</script>"""


_GRACE_SECONDS = 5


def main(folder: str, wanted_port: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # To withdraw the announcement.
    with _listen(wanted_port) as listener:
        server = PrefectServer(
            api=f"http://{HOST}:{listener.getsockname()[1]}/api",
            auth_string=os.environ.get(SERVER_AUTH) or f"poimen:{secrets.token_urlsafe(32)}",
            link_key=secrets.token_urlsafe(24),
            folder=folder,
        )
        with address.announcing_server(server):
            _serve(server, listener.dup())  # Uvicorn closes its socket early in its shutdown.


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError:
        listener = socket.create_server((HOST, 0))
    # Inherited by each connection. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _serve(server: PrefectServer, listener: socket.socket) -> None:
    origins = [server.ui, server.ui.replace(HOST, "localhost")]
    if (public := urlsplit(os.environ.get("PREFECT_UI_URL", ""))).netloc:
        origins.append(f"{public.scheme}://{public.netloc}")
    # Prefect reads its settings when it is first imported.
    os.environ |= {
        SERVER_AUTH: server.auth_string,
        "PREFECT_API_AUTH_STRING": server.auth_string,
        "PREFECT_API_URL": server.api,
        "PREFECT_HOME": server.folder,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": ",".join(origins),
        "PREFECT_SERVER_UI_API_URL": server.api,
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": os.path.join(server.folder, "ui"),
    }
    from prefect.server.api.server import create_app

    bind_clients(proxy=None)
    config = uvicorn.Config(
        _HostGuard(create_app(final=True), server, origins),
        log_level="warning",
        access_log=False,  # It would hold the sign-in link.
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    uvicorn.Server(config).run([listener])


class _HostGuard:
    """ASGI middleware that refuses foreign Host and Origin headers, and serves the sign-in link.

    Prefect checks the credential itself, but accepts any host name and any site's requests.
    """

    def __init__(self, app: ASGIApp, server: PrefectServer, origins: list[str]) -> None:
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


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
