"""A stand-in for Obsidian's Local REST API, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

KEY = "a1b2-stand-in-key"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        files, path = self.server.files, unquote(self.path).removeprefix("/vault/")
        self.server.asked.append(path)
        below = [name.removeprefix(path) for name in files if name.startswith(path)]
        if self.headers["Authorization"] != f"Bearer {KEY}":
            self.answer(401)
        elif path in self.server.faults:
            self.answer(self.server.faults[path])
        elif path in files:
            self.answer(200, files[path])
        elif below:
            names = {"".join(name.partition("/")[:2]) for name in below}
            self.answer(200, json.dumps({"files": sorted(names)}))
        else:
            self.answer(404)

    def answer(self, status, body=""):
        self.send_response(status)
        self.send_header("Location", "/vault/elsewhere")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(files):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.asked = dict(files), {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
