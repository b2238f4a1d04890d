"""Run uvicorn in a thread, so that the main thread keeps handling signals."""

import errno
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import InputError, ServiceError
from memory_pipeline.orchestration.address import home_id
from memory_pipeline.server.app import create_app
from memory_pipeline.server.console.rendering import url
from memory_pipeline.server.host import Host
from memory_pipeline.server.observability import log_to
from memory_pipeline.system.http.proxies import authority

GRACE_SECONDS = 30


class RunningServer(NamedTuple):
    url: str
    thread: threading.Thread
    link_key: str
    home_id: str

    def console(self) -> str:
        return self.url + url()

    def link(self, project: str) -> str:
        """Return a URL that signs its visitor in to the console as the home's owner."""
        return self.url + url("enter", key=self.link_key, project=project)

    def require_running(self) -> None:
        if not self.thread.is_alive():
            raise ServiceError("The memory server stopped. Its log says why.")


@contextmanager
def serving(
    home: Path, settings: Settings, listener: socket.socket, log: logging.Handler
) -> Iterator[RunningServer]:
    """Serve HTTP during the block, then give requests in progress `GRACE_SECONDS` to finish."""
    app = create_app(host := Host(home, settings))
    log_to(log)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,  # Longer than proxies keep theirs, so that they close first.
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    server, stopped = uvicorn.Server(config), threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            stopped.set()

    thread = threading.Thread(target=run, daemon=True)
    address = f"http://{authority(*listener.getsockname()[:2])}"
    running = RunningServer(address, thread, host.sessions.link_key, home_id(home))
    running.thread.start()
    try:
        while not server.started:
            stopped.wait(0.02)
            running.require_running()
        logging.getLogger("poimen").info("listening", extra={"fields": {"url": running.url}})
        yield running
    finally:
        server.should_exit = True
        stopped.wait()
        logging.getLogger("poimen").info("stopped")


def listen(
    host: str, port: int, *, or_any: bool = False, remedy: str = "Choose another --host or --port."
) -> socket.socket:
    """Return a listening socket. With `or_any`, use a free port if the given one is taken."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError) as error:
        if or_any and getattr(error, "errno", 0) == errno.EADDRINUSE:
            return listen(host, 0)
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. {remedy}") from error
    # Inherited by each connection. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
