"""Be a client of a running server."""
