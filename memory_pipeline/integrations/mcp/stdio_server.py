"""The MCP server on stdin and stdout.

An agent waits for it in every conversation, and the MCP SDK takes over a second to import. So the
few methods that a tool server needs are implemented here, and tested with the SDK's client.
"""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec

from memory_pipeline.domain.errors import PoimenError, first_line
from memory_pipeline.integrations.mcp import json_rpc, tools
from memory_pipeline.integrations.mcp.json_rpc import Id, Json, RpcError, RpcMessage, RpcPeer
from memory_pipeline.integrations.mcp.workspace import WorkspaceMemory

T = TypeVar("T")

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISIONS = ("2026-07-28",)
"""The revisions with no `initialize`, in which each request describes the client in `_meta`."""

_META = "io.modelcontextprotocol/"
_UNSUPPORTED_REVISION = -32022
_ROOTS_SECONDS = 5
_FEATURES = {"capabilities": {"tools": {"listChanged": False}}, "instructions": tools.INSTRUCTIONS}
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


class _Client(msgspec.Struct, frozen=True, rename="camel"):
    protocol_version: str
    capabilities: Json


class _Envelope(msgspec.Struct, frozen=True):
    revision: str = msgspec.field(name=f"{_META}protocolVersion")
    capabilities: Json = msgspec.field(name=f"{_META}clientCapabilities")


class _Call(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    arguments: Json | None = None
    input_responses: Json | None = None


class _Root(msgspec.Struct, frozen=True):
    uri: str


class _Roots(msgspec.Struct, frozen=True):
    roots: list[_Root]


class StdioServer:
    """An MCP server that runs tool calls in order on a worker thread, and keeps reading."""

    def __init__(self, peer: RpcPeer, memory: WorkspaceMemory) -> None:
        self._peer, self._memory = peer, memory
        self._identity = {"name": tools.SERVER_NAME, "version": version("poimen")}
        self._has_roots = False
        self._worker = ThreadPoolExecutor(1, "tools")
        self._calls: dict[Id, Future[None]] = {}

    def serve(self) -> None:
        """Answer requests until the client disconnects, and then finish the pending calls."""
        with self._worker:
            for message in self._peer.messages():
                if message.id is None:
                    self._handle_notification(message)
                elif message.method == "tools/call":
                    self._calls = {id: call for id, call in self._calls.items() if not call.done()}
                    self._calls[message.id] = self._worker.submit(self._reply, message.id, message)
                else:
                    self._reply(message.id, message)

    def _handle_notification(self, message: RpcMessage) -> None:
        id = (message.params or {}).get("requestId")
        is_cancellation = message.method == "notifications/cancelled"
        if is_cancellation and isinstance(id, int | str) and (call := self._calls.get(id)):
            call.cancel()  # This has no effect on a call that has started.

    def _reply(self, id: Id, request: RpcMessage) -> None:
        method, params = request.method, request.params or {}
        meta = params.get("_meta")
        has_envelope = isinstance(meta, dict) and f"{_META}protocolVersion" in meta
        try:
            if has_envelope and method != "initialize":
                result = self._stateless_result(method, params, _parsed(meta, _Envelope))
            else:
                result = self._handshake_result(method, params)
        except RpcError as error:
            self._peer.refuse(id, error)
        else:
            self._peer.answer(id, result)

    def _handshake_result(self, method: str | None, params: Json) -> Json:
        match method:
            case "initialize":
                client = _parsed(params, _Client)
                self._has_roots = client.capabilities.get("roots") is not None
                is_known = client.protocol_version in HANDSHAKE_REVISIONS
                revision = client.protocol_version if is_known else HANDSHAKE_REVISIONS[-1]
                return {"protocolVersion": revision, "serverInfo": self._identity, **_FEATURES}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": tools.tool_list()}
            case "tools/call":
                call = _parsed(params, _Call)
                if not self._has_roots:
                    return self._run(call, None)
                # Ask each time, since not every client sends a notification when its roots change.
                return self._run(call, _uris(self._peer.ask("roots/list", _ROOTS_SECONDS)))
        raise _no_such_method(method)

    def _stateless_result(self, method: str | None, params: Json, envelope: _Envelope) -> Json:
        if envelope.revision not in STATELESS_REVISIONS:
            versions = {"supported": STATELESS_REVISIONS, "requested": envelope.revision}
            raise RpcError(_UNSUPPORTED_REVISION, "Unsupported protocol version", versions)
        done = {"resultType": "complete", "_meta": {f"{_META}serverInfo": self._identity}}
        match method:
            case "server/discover":
                return {**done, "supportedVersions": STATELESS_REVISIONS, **_FEATURES, **_UNCACHED}
            case "tools/list":
                return {**done, "tools": tools.tool_list(), **_UNCACHED}
            case "tools/call":
                call = _parsed(params, _Call)
                if envelope.capabilities.get("roots") is None:
                    return done | self._run(call, None)
                if call.input_responses is not None:
                    return done | self._run(call, _uris(call.input_responses.get("roots")))
                # The client repeats the call, with its answer.
                question = {"roots": {"method": "roots/list"}}
                return {**done, "resultType": "input_required", "inputRequests": question}
        raise _no_such_method(method)

    def _run(self, call: _Call, roots: list[str] | None) -> Json:
        try:
            tool = tools.parse_call(call.name, call.arguments)
            return tools.tool_result(self._memory.run(tool, roots))
        except PoimenError as error:
            return tools.tool_result([str(error)], is_error=True)
        except Exception as error:
            logging.getLogger("poimen").exception("The tool %s failed.", call.name)
            cause = f"{type(error).__name__}: {first_line(error)}."
            return tools.tool_result([cause, "Run `mem verify`."], is_error=True)


def _parsed(params: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(params, shape)
    except ValueError as error:
        raise RpcError(json_rpc.INVALID_PARAMS, f"Invalid parameters: {error}.") from error


def _uris(answer: Any) -> list[str]:
    """Return the URIs in a client's answer to `roots/list`, or none if the answer is invalid."""
    try:
        return [root.uri for root in msgspec.convert(answer, _Roots).roots]
    except ValueError:
        return []


def _no_such_method(method: str | None) -> RpcError:
    return RpcError(json_rpc.METHOD_NOT_FOUND, f"There is no method {method!r:.100}.")
