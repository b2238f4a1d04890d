"""`mem hook`, which agents run around tool calls. It has a deadline, and exits 0 even on errors."""
