"""The HTTP client, and the proxy settings that route its requests."""
