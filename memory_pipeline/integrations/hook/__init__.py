"""`mem hook`, which agents run around each tool call. It never fails or stalls the agent."""
