"""The bearer token that a client sends."""

from pathlib import Path
from typing import TYPE_CHECKING

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AuthenticationError

if TYPE_CHECKING:
    from memory_pipeline.remote.leases import Leases


class Credentials:
    """The setting `token`, or else tokens from the issuer by client credentials."""

    def __init__(self, home: Path, settings: Settings) -> None:
        self._given = settings.token
        self._leases: Leases | None = None
        if settings.token_url and not settings.token:
            from memory_pipeline.remote import leases

            self._leases = leases.Leases(home, settings)

    def token(self) -> str:
        if self._leases:
            return self._leases.token()
        if not self._given:
            raise AuthenticationError(
                "The server needs a token. Set POIMEN_TOKEN to one from `mem token` on the server, "
                "or set token_url, client_id and client_secret."
            )
        token = self._given.strip().removeprefix("Bearer ")
        if not (token and token.isascii() and token.isprintable()) or " " in token:
            raise AuthenticationError(
                "The setting token (POIMEN_TOKEN) has a space or a character that no token has. "
                "Copy it again."
            )
        return token

    def discard(self) -> bool:
        """Drop a token that the server has refused. Says whether a new one can be had."""
        if self._leases:
            self._leases.discard()
        return self._leases is not None
