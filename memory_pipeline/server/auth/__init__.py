"""Authentication: the server's own tokens, OpenID Connect, and the console's sessions."""
