"""JSON-RPC 2.0 between two peers, one message a line."""

import itertools
import json
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any, Literal

import msgspec

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602


Id = int | str
Json = dict[str, Any]


class RpcMessage(msgspec.Struct, frozen=True):
    """A request, a notification (which has no `id`) or a response (which has no `method`)."""

    jsonrpc: Literal["2.0"]
    id: Id | None = None
    method: str | None = None
    params: Json | None = None
    result: Json | None = None


class RpcError(Exception):
    """An error to send as the response to a request."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.body = {"code": code, "message": message} | ({"data": data} if data else {})


class RpcPeer:
    """A JSON-RPC connection over two streams. One thread reads, and any thread may write."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._lock, self._ids = threading.Lock(), itertools.count(1)
        self._awaited: dict[Id | None, Future[Json | None]] = {}
        self._is_closed = False

    def messages(self) -> Iterator[RpcMessage]:
        """Yield requests and notifications until the stream ends. Responses are passed to `ask`."""
        try:
            for line in self._incoming:
                if not (line.strip() and (message := self._parse(line))):
                    continue
                if message.method is not None:
                    yield message
                elif awaited := self._awaited.pop(message.id, None):
                    awaited.set_result(message.result)
        finally:
            self._is_closed = True
            for id in list(self._awaited):
                if awaited := self._awaited.pop(id, None):
                    awaited.set_result(None)

    def ask(self, method: str, seconds: float) -> Json | None:
        """Send a request and return its result, or `None` on error, timeout or disconnect."""
        id = f"poimen-{next(self._ids)}"
        awaited = self._awaited[id] = Future[Json | None]()
        try:
            if self._is_closed:
                return None
            self._send({"id": id, "method": method})
            return awaited.result(seconds)
        except TimeoutError:
            return None
        finally:
            self._awaited.pop(id, None)

    def answer(self, id: Id, result: Json) -> None:
        self._send({"id": id, "result": result})

    def refuse(self, id: Id | None, error: RpcError) -> None:
        self._send({"id": id, "error": error.body})

    def _parse(self, line: bytes) -> RpcMessage | None:
        try:
            # msgspec's parser rejects a lone surrogate, which a truncated output may contain.
            parsed = json.loads(line.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError) as error:
            self.refuse(None, RpcError(PARSE_ERROR, f"This line is not JSON: {error}."))
            return None
        try:
            return msgspec.convert(parsed, RpcMessage)
        except ValueError as error:
            id = parsed.get("id") if isinstance(parsed, dict) and "method" in parsed else None
            refusal = RpcError(INVALID_REQUEST, f"This is not a JSON-RPC message: {error}.")
            self.refuse(id if type(id) in (int, str) else None, refusal)
            return None

    def _send(self, fields: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", **fields}, separators=(",", ":")).encode() + b"\n"
        with self._lock, suppress(BrokenPipeError):  # The reading thread notices the disconnect.
            self._outgoing.write(line)
            self._outgoing.flush()
