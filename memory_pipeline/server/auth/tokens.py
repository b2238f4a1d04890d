"""The revocable tokens of `mem token`, for a server with no identity provider.

Each token has a file with its hash, which is read on every request. So a running server needs no
notice that a token was issued or revoked.
"""

import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec

from memory_pipeline.domain.access import Caller, Scope
from memory_pipeline.domain.errors import AuthenticationError, InputError, StoreError, disk_faults
from memory_pipeline.server.auth.grants import MAX_NAME, author_name, parse_grant
from memory_pipeline.server.state_folder import StateFolder
from memory_pipeline.system.files import sync, write_atomically

PREFIX = "pmn_"

_ID_DIGITS = 12
_LONGEST = timedelta(days=36500)

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class StoredToken(msgspec.Struct, frozen=True):
    """A token's stored form: its hash, never the token itself."""

    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    name: str
    grants: dict[str, Scope]
    issued: _Time
    expires: _Time | None

    @property
    def id(self) -> str:
        return self.sha256[:_ID_DIGITS]

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)


@dataclass(frozen=True)
class IssuedToken:
    token: str = field(repr=False)
    kept: StoredToken


class TokenStore:
    def __init__(self, home: Path) -> None:
        self._folder = StateFolder(home, "tokens")

    def issue(self, name: str, grants: Mapping[str, Scope], ttl: float | None) -> IssuedToken:
        """Create a token that lasts `ttl` seconds or, without `ttl`, until it is revoked."""
        if not name or author_name(name) != name:
            raise InputError(f"A token's name is one printable line of 1 to {MAX_NAME} characters.")
        if ttl is not None and not 0 < ttl <= _LONGEST.total_seconds():
            raise InputError("A token's lifetime is more than 0 seconds, and at most 100 years.")
        checked = dict(parse_grant(f"{project}:{scope}") for project, scope in grants.items())
        token, now = PREFIX + secrets.token_hex(24), datetime.now(UTC)
        expires = None if ttl is None else now + timedelta(seconds=ttl)
        kept = StoredToken(_hash(token), name, checked, now, expires)
        with disk_faults():
            write_atomically(self._folder.prepared() / f"{kept.id}.json", msgspec.json.encode(kept))
        return IssuedToken(token, kept)

    def caller(self, token: str) -> Caller:
        digest = _hash(token)
        kept = self._read(digest[:_ID_DIGITS])
        if not (kept and hmac.compare_digest(kept.sha256, digest)):
            raise AuthenticationError("This token is unknown or was revoked. Ask for a new one.")
        if kept.expired:
            raise AuthenticationError("This token has expired. Ask for a new one.")
        return Caller(f"token:{kept.id}", kept.name, kept.grants)

    def listed(self) -> list[StoredToken]:
        """Return the tokens that have not been revoked, oldest first."""
        with disk_faults():
            ids = [path.stem for path in self._folder.path.glob("?" * _ID_DIGITS + ".json")]
        return sorted(filter(None, map(self._read, ids)), key=lambda kept: kept.issued)

    def revoke(self, token_or_id: str) -> str:
        """Revoke a token permanently, and return its id."""
        text = token_or_id.strip()
        id = _hash(text)[:_ID_DIGITS] if text.startswith(PREFIX) else text.lower()
        with disk_faults():
            if not (re.fullmatch(f"[0-9a-f]{{{_ID_DIGITS}}}", id) and self._path(id).exists()):
                raise InputError("This home has no such token. See `mem token --list`.")
            self._path(id).unlink(missing_ok=True)
            sync(self._folder.path)
        return id

    def _read(self, id: str) -> StoredToken | None:
        with disk_faults():
            try:
                return msgspec.json.decode(self._path(id).read_bytes(), type=StoredToken)
            except FileNotFoundError:
                return None
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise StoreError(
                    f"The file of token {id} is damaged. Remove it with `mem token --revoke {id}`."
                ) from error

    def _path(self, id: str) -> Path:
        return self._folder.path / f"{id}.json"


def _hash(token: str) -> str:
    """Hash a token. Its 192 random bits make a slow or salted hash unnecessary."""
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()
