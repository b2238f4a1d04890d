"""The default location of Poimen's home, the folder that holds all its data.

The resident process's thin client imports this module, so it imports only what Python has loaded at
start-up.
"""

import os
import sys


def default_home() -> str:
    """Return the home that the environment names, or else the platform's usual one."""
    if chosen := os.environ.get("POIMEN_HOME"):
        return os.path.expanduser(chosen)
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    data = os.environ.get("XDG_DATA_HOME", "").strip()
    return os.path.expanduser(os.path.join(data if os.path.isabs(data) else usual, "poimen"))
