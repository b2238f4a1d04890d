"""Bearer tokens that an OpenID Connect issuer has signed."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jwt

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import AuthenticationError, InputError
from memory_pipeline.server.identity import Grant, author_name, parse_grant, widest
from memory_pipeline.server.issuer_keys import IssuerKeys
from memory_pipeline.system.http.issuer import SAFE_URL, is_safe
from memory_pipeline.system.text import word_set

GROUP_PREFIX = "poimen:"

_ALGORITHMS = word_set("RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA")
_CLOCK_SKEW = 30

# PyJWT's own messages may quote the token.
_REFUSALS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired. Get a new one",
    jwt.ImmatureSignatureError: "is not valid yet. Check the clocks of the server and the issuer",
    jwt.InvalidAudienceError: "is for another audience than the server's oidc_audience",
    jwt.InvalidIssuerError: "is from another issuer than the server's oidc_issuer",
    jwt.InvalidAlgorithmError: "is signed by an algorithm that is not in oidc_algorithms",
    jwt.InvalidSignatureError: "is not signed by a key that the issuer publishes",
    jwt.MissingRequiredClaimError: "lacks one of the claims iss, aud, exp and sub",
}


class OidcTokens:
    def __init__(self, settings: Settings) -> None:
        _check(settings)
        self._settings = settings
        self._keys = IssuerKeys(settings.oidc_issuer, settings.oidc_algorithms)

    def issuer(self) -> str:
        return self._keys.issuer()

    def caller(self, token: str) -> Caller:
        try:
            claims = self._verified(token)
        except jwt.PyJWTError as error:
            reason = _REFUSALS.get(type(error), "is malformed. Check that it was copied whole")
            raise AuthenticationError(f"This token {reason}.") from None
        names = (claims.get("preferred_username"), claims["sub"])
        name = next(filter(None, (author_name(one) for one in names if isinstance(one, str))), "")
        if not (name and claims["sub"]):
            raise AuthenticationError("This token names nobody in its claim sub.")
        grants = widest(_grants(claims, self._settings.oidc_claim))
        return Caller(f"oidc:{claims['sub']}", name, grants)

    def _verified(self, token: str) -> dict[str, Any]:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in self._settings.oidc_algorithms:
            raise jwt.InvalidAlgorithmError
        wanted = header.get("kid"), header["alg"]
        published = self._keys.published(wanted)
        if wanted not in published.keys:
            raise jwt.InvalidSignatureError
        claims = jwt.decode(
            token,
            published.keys[wanted],
            self._settings.oidc_algorithms,
            {"require": ["iss", "aud", "exp", "sub"]},
            audience=self._settings.oidc_audience,
            issuer=published.issuer,
            leeway=_CLOCK_SKEW,
        )
        # The leeway is for a new token from a clock that is ahead. An old one gets none.
        if int(claims["exp"]) <= time.time():
            raise jwt.ExpiredSignatureError
        return claims


def _grants(claims: dict[str, Any], claim: str) -> Iterator[Grant]:
    """Entries that are not grants are passed over, for other applications may share the claim."""
    value = claims.get(claim)
    entries = value.split() if isinstance(value, str) else value
    if not isinstance(entries, list):
        return
    # A group such as `grafana:admin` was named for something else, so there the prefix is needed.
    needed = GROUP_PREFIX if claim == "groups" else ""
    for entry in entries:
        if isinstance(entry, str) and entry.startswith(needed):
            is_prefixed = needed or entry.count(":") > 1
            with suppress(InputError):
                yield parse_grant(entry.removeprefix(GROUP_PREFIX) if is_prefixed else entry)


def _check(settings: Settings) -> None:
    if not is_safe(settings.oidc_issuer) or {"?", "#"} & set(settings.oidc_issuer):
        raise InputError(f"oidc_issuer must be {SAFE_URL}, with no query.")
    if "/.well-known/" in settings.oidc_issuer:
        raise InputError("oidc_issuer is the issuer itself. Leave out the part from `.well-known`.")
    if not settings.oidc_audience:
        raise InputError("oidc_issuer needs oidc_audience. In Authentik, that is the client ID.")
    if not settings.oidc_algorithms or not _ALGORITHMS.issuperset(settings.oidc_algorithms):
        raise InputError(
            "oidc_algorithms takes only algorithms with a public key. "
            f"Choose from: {', '.join(sorted(_ALGORITHMS))}."
        )
