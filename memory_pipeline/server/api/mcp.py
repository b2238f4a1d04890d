"""MCP over HTTP: the tools of `mem mcp`, under the API's tokens, scopes and limits."""

from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import cast

from anyio import to_thread
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from memory_pipeline.config.locations import find_project
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.domain import access
from memory_pipeline.domain.errors import InputError, PoimenError
from memory_pipeline.integrations.mcp import tools
from memory_pipeline.server.host import BEARER, Host, authenticate
from memory_pipeline.server.origins import require_own_origin


class McpEndpoint:
    """The ASGI app for /mcp. It is stateless, so every request is checked against its own token."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._server: Server[object] = Server(
            tools.SERVER_NAME,
            version=version("poimen"),
            instructions=tools.INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        # The SDK's own check takes a fixed list of hosts and ports, which a proxy would fail.
        any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        self._server.streamable_http_app(
            stateless_http=True, json_response=True, transport_security=any_host
        )

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._server.session_manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope)
        require_own_origin(http, self._host.settings.console_hosts)
        caller = await to_thread.run_sync(authenticate, http, await BEARER(http))
        project = find_project(http.query_params.get("project") or _own_project(caller))
        caller.require("read", project)
        http.state.project = project
        scope["caller"] = caller  # Not in `http.state`, all of which is logged.
        await self._server.session_manager.handle_request(scope, receive, send)

    async def _list_tools(
        self, context: ServerRequestContext[object], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": tools.tool_list()})

    async def _call_tool(
        self, context: ServerRequestContext[object], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        result = await to_thread.run_sync(self._run, cast(Request, context.request), params)
        return types.CallToolResult.model_validate(result)

    def _run(self, http: Request, params: types.CallToolRequestParams) -> dict[str, object]:
        try:
            tool = tools.parse_call(params.name, params.arguments)
            needed: access.Scope = "read" if tool.effect == "reads" else "write"
            view = self._host.admit(http["caller"], http.state.project, needed, tool.limit_kind)
            return tools.tool_result(tool.run(tools.ToolTarget(view.memory, view.stores, None)))
        except PoimenError as error:
            return tools.tool_result([str(error)], is_error=True)


def _own_project(caller: access.Caller) -> str:
    """Return the token's only project, preferring one to `global`, or raise `InputError`."""
    named = set(caller.grants) - {GLOBAL} or set(caller.grants)
    if len(named) != 1 or access.EVERY_PROJECT in named:
        raise InputError("Name the project in the URL, as in /mcp?project=shop.")
    return named.pop()
