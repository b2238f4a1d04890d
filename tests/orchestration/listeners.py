"""Listeners on loopback that stand in for a proxy, or for somebody else's server."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace


@contextmanager
def recording(port=0):
    """Keeps the first bytes of each connection in `heard`, and answers 502."""

    def listen():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    heard.append(connection.recv(1 << 16))
                    connection.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")

    heard = []
    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        port = listener.getsockname()[1]
        try:
            yield SimpleNamespace(heard=heard, port=port, address=f"127.0.0.1:{port}")
        finally:
            listener.shutdown(socket.SHUT_RDWR)


@contextmanager
def socks_proxy(port):
    """A SOCKS 5 proxy for which every host name is this port of loopback. Yields its address."""

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                client.recv(512)
                client.sendall(answer)
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                peers = {client: server, server: client}
                while data := (source := select.select(peers, [], [])[0][0]).recv(1 << 16):
                    peers[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
