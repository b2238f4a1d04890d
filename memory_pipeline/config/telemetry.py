"""Switch off the usage reports of our dependencies, unless the user has set the variables."""

import os

_OPT_OUTS = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
_ADDED = {name: value for name, value in _OPT_OUTS.items() if name not in os.environ}


def disable_telemetry() -> None:
    os.environ.update(_ADDED)


def users_environment(*without: str) -> dict[str, str]:
    """Return the environment for a user's own command, less our opt-outs and `without`."""
    left_out = {*_ADDED, *without}
    return {name: value for name, value in os.environ.items() if name not in left_out}
