"""`mem mcp`: the MCP server that coding agents start."""

import os
import sys
from contextlib import closing, suppress

from memory_pipeline.cli.command import command
from memory_pipeline.cli.inputs import limit_stdin_lines
from memory_pipeline.integrations.mcp.json_rpc import RpcPeer
from memory_pipeline.integrations.mcp.stdio_server import StdioServer
from memory_pipeline.integrations.mcp.workspace import WorkspaceMemory


@command(example="mem mcp --project shop")
def mcp(project: str | None) -> None:
    """Serve memory to an agent over MCP, on stdin and stdout.

    It runs until the agent closes stdin.
    """
    limit_stdin_lines()
    with (
        closing(WorkspaceMemory(project)) as memory,
        suppress(BrokenPipeError),
        open(os.dup(sys.stdout.fileno()), "wb") as replies,
    ):
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Keep stray prints out of the protocol.
        StdioServer(RpcPeer(sys.stdin.buffer, replies), memory).serve()
