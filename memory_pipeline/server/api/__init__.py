"""The HTTP API: its routes, limits and error responses, the probes, and MCP over HTTP."""
