"""The SDK's own client against `/mcp`."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.team_server import checked, new_project, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("mcp"), POIMEN_LIMIT_CONTEXT="1") as server:
        yield server


@asynccontextmanager
async def tools(server, token, mode, query=""):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http,
        Client(
            streamable_http_client(f"{server.url}/mcp{query}", http_client=http), mode=mode
        ) as client,
    ):

        async def call(name, *, fails=False, **arguments):
            result = await client.call_tool(name, arguments)
            assert result.is_error == fails, result
            return result.content[0].text

        yield call


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_tools_act_as_their_caller_in_their_project(server, mode):
    async def member(project):
        async with tools(server, server.token({project: "write"}, f"of-{project}"), mode) as call:
            for number in range(3):
                await call("remember", text=f"Till {number} belongs to {project}.")
            await call("teach_fix", output="KeyError: 'till'", fix=f"Ask {project}.")
            assert f"by of-{project}" in await call("lookup_error", output="KeyError: 'till'")
            await call("context", task="tills")
            assert "limit_context" in await call("context", task="tills", fails=True)
            return await call("search", query="till belongs to")

    async def story():
        projects = [new_project(), new_project()]
        found = await asyncio.gather(*map(member, projects))
        assert [[name in text for name in projects] for text in found] == [[1, 0], [0, 1]]
        reader = server.token({"*": "read"})
        async with tools(server, reader, mode, f"?project={projects[0]}") as call:
            assert projects[0] in await call("search", query="till belongs to")
            assert f"Project {projects[0]} has no brief" in await call("brief")
            assert "`query`" in await call("search", fails=True)
            assert "write scope" in await call("remember", text="No.", fails=True)

    asyncio.run(story())


def test_the_project_must_be_clear_and_granted(server):
    http = server.http(server.token({"shop": "read", "blog": "read"}))
    assert "?project=" in checked(http.post("/mcp", json={}), 422)["detail"]
    checked(http.post("/mcp?project=bank", json={}), 403)
    for body in ("", "[" * 100_000, '{"jsonrpc": "2.0", "id": 1, "method": 7}', "a" * (9 << 20)):
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        assert (
            400 <= http.post("/mcp?project=shop", content=body, headers=headers).status_code < 500
        )
