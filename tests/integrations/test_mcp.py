import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.failures import missing
from tests.support import BIN

NOISY = """
import os, sys
from memory_pipeline import Memory
from memory_pipeline.cli.mem import main

def query(*_, **__):
    print("a library's chatter", flush=True)
    os.write(1, b"more chatter\\n")
    return real(*_, **__)

real, Memory.query = Memory.query, query
main()
"""


def talk(conversation, mode):
    async def session():
        server = StdioServerParameters(command=str(BIN / "mem"), args=["mcp"], env=dict(os.environ))
        async with Client(server, mode=mode) as client:

            async def call(name, *, fails=False, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == fails, result
                return result.content[0].text

            await conversation(client, call)

    asyncio.run(session())


def id_in(text):
    return re.search("[0-9a-f]{16}", text)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_every_tool_works_on_both_revisions(mode, revision):
    async def conversation(client, call):
        assert client.protocol_version == revision
        listed = await client.list_tools()
        assert len(listed.tools) == 6
        assert len(listed.model_dump_json(by_alias=True, exclude_none=True)) < 4000

        old = id_in(await call("remember", text="Port 8080 is taken in CI; use port 8081."))
        newer = "Port 8080 is taken in CI; use port 9090."
        assert f"supersedes='{old}'" in await call("remember", text=newer)
        await call("remember", text=newer, supersedes=old)
        found = await call("search", query="which port to use in CI")
        assert ("9090" in found, "8081" in found) == (True, False)
        assert "Nothing relevant" in await call("search", query="sourdough bread")
        for given in (found, await call("context", task="which port to use in CI")):
            assert "came from memory" in await call("remember", text=given, fails=True)

        lesson = id_in(await call("teach_fix", output=missing("yaml"), fix="pip install pyyaml"))
        assert "pip install pyyaml" in await call("lookup_error", output=missing("yaml", "/b"))
        assert "pyyaml" in await call("context", task="run the app", tool="python")
        await call("forget", id=lesson)
        assert "No known fix" in await call("lookup_error", output=missing("yaml"))
        assert "There is no record ffff" in await call("forget", id="ffff", fails=True)

    talk(conversation, mode=mode)


def test_a_library_that_prints_leaves_the_stream_valid_and_the_server_ends_with_its_client():
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "search", "arguments": {"query": "x"}},
        },
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", NOISY, "mcp"], text=True, **pipes) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            if "id" in message:
                assert json.loads(server.stdout.readline())["id"] == message["id"]
        rest, chatter = server.communicate(timeout=120)
    assert (server.returncode, rest, chatter.count("chatter")) == (0, "", 2)
