"""Ways in for the agents that people already use: hooks, MCP and transcripts."""
