"""Which servers may be sent the user's API key: those that the user's own settings name."""

import os
import re

from memory_pipeline.config.settings import Settings

_ANTHROPIC = "https://api.anthropic.com"
_LOOPBACK = re.compile(r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?(/.*)?")


def is_named(base_url: str | None, settings: Settings) -> bool:
    """Whether the user has named an address. The path counts, since a gateway has many tenants."""
    usual = os.environ.get("ANTHROPIC_BASE_URL") or _ANTHROPIC
    named = {url.strip().rstrip("/") for url in (usual, *settings.api_key_urls)}
    return base_url is None or base_url.rstrip("/") in named


def is_loopback(base_url: str) -> bool:
    return bool(_LOOPBACK.fullmatch(base_url))


def users_headers() -> list[str]:
    """Return the names of the headers that the SDK adds from the environment, as for a gateway."""
    lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]
