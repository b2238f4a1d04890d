"""Ask an issuer for a token by the client-credentials grant of RFC 6749."""

from typing import Annotated

import msgspec

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import AuthenticationError, ServiceError
from memory_pipeline.system.http.identity_provider import SAFE_URL, Answer, ask, is_safe

# Only these codes are quoted: an issuer's own description might repeat the secret.
_REMEDIES = {
    "invalid_client": "Check client_id and client_secret.",
    "invalid_grant": "Check client_secret, and that its account may use this application.",
    "invalid_scope": "Check client_scope.",
    "unauthorized_client": "Allow this client the client-credentials grant.",
    "unsupported_grant_type": "Allow this client the client-credentials grant.",
}
_ASSUMED_SECONDS = 300


class _Granted(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None


def request_token(settings: Settings) -> tuple[str, float]:
    """A token, and the seconds that it lasts."""
    if not is_safe(settings.token_url):
        raise AuthenticationError(f"token_url must be {SAFE_URL}.")
    if not (settings.client_id and settings.client_secret):
        raise AuthenticationError("token_url needs client_id and client_secret. Set both.")
    form = {
        "grant_type": "client_credentials",
        "client_id": settings.client_id,
        "client_secret": settings.client_secret,
        "scope": settings.client_scope,
    }
    answer = ask(settings.token_url, {name: value for name, value in form.items() if value})
    if answer.status >= 500 or answer.status in (408, 429):
        raise ServiceError(
            f"The identity provider answered with the status {answer.status}. Try again later."
        )
    if answer.status != 200:
        raise AuthenticationError(_refusal(answer))
    try:
        granted = msgspec.json.decode(answer.body, type=_Granted, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise AuthenticationError(
            "token_url gave no token that can be sent. Check that it is the token endpoint."
        ) from None
    return granted.access_token, granted.expires_in or _ASSUMED_SECONDS


def _refusal(answer: Answer) -> str:
    for code, remedy in _REMEDIES.items():
        if f'"{code}"'.encode() in answer.body:
            return f"The identity provider refused to issue a token ({code}). {remedy}"
    if 300 <= answer.status < 400:
        return (
            "token_url redirects, and the secret is sent nowhere else. "
            "Give the exact address; Authentik's ends in a slash."
        )
    return (
        f"token_url answered with the status {answer.status}. "
        "Check it, client_id and client_secret."
    )
