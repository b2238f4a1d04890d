"""The process of a Prefect server that Poimen starts. `launcher.server` runs this module.

It binds its port before it announces it, and withdraws the announcement before it lets the port go.
So whoever answers at an announced address is this server.
"""

import os
import secrets
import signal
import socket
import sys
from urllib.parse import urlsplit

import uvicorn

from memory_pipeline.orchestration.address import HOST, Server, announcing_server
from memory_pipeline.orchestration.environment import SERVER_AUTH
from memory_pipeline.orchestration.guard import Guard
from memory_pipeline.orchestration.proxy import bind_clients

_GRACE_SECONDS = 5


def main(folder: str, wanted_port: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # To withdraw the announcement.
    with _listen(wanted_port) as listener:
        server = Server(
            api=f"http://{HOST}:{listener.getsockname()[1]}/api",
            auth_string=os.environ.get(SERVER_AUTH) or f"poimen:{secrets.token_urlsafe(32)}",
            link_key=secrets.token_urlsafe(24),
            folder=folder,
        )
        with announcing_server(server):
            _serve(server, listener.dup())  # Uvicorn closes its socket early in its shutdown.


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError:
        listener = socket.create_server((HOST, 0))
    # Inherited by each connection. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _serve(server: Server, listener: socket.socket) -> None:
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
        Guard(create_app(final=True), server, origins),
        log_level="warning",
        access_log=False,  # It would hold the sign-in link.
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
