"""Integration with coding agents: their settings, the hook, the MCP server and their histories."""
