"""What a setup needs in order to fetch packages: the user's proxies and package indexes.

Without its index, a tool would look for a private package's name in the public one.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from memory_pipeline.agents.sandbox.allow_list import CREDENTIAL, in_home
from memory_pipeline.redaction import redact
from memory_pipeline.system.text import word_set

_VARIABLES = word_set("""
    http_proxy https_proxy all_proxy no_proxy pip_index_url pip_extra_index_url pip_trusted_host
    uv_index uv_index_url uv_default_index uv_extra_index_url uv_native_tls npm_config_registry
    yarn_registry goproxy goprivate gonosumdb
""")
_FILES = word_set("""
    .npmrc .yarnrc .yarnrc.yml .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .condarc
    .config/go/env .gemrc
""")
_LOGIN = r"(?:(?<=://)|^(?!.*://))(?:(?!://)\S)+@(?=[\w\[])"


def variables(*, with_logins: bool) -> dict[str, str]:
    named = {name: value for name, value in os.environ.items() if name.lower() in _VARIABLES}
    return named if with_logins else {name: _anonymous(value) for name, value in named.items()}


def files() -> Iterator[tuple[str, bytes]]:
    """Yield the tools' settings without their credentials, each with its path in a home."""
    for name in _FILES:
        with suppress(OSError):
            lines = map(_anonymous, os.fsdecode(in_home(name).read_bytes()).splitlines())
            kept = (line for line in lines if not CREDENTIAL.search(os.fsencode(line)))
            yield name, os.fsencode(redact("\n".join(kept)).text)


def _anonymous(text: str) -> str:
    return re.sub(_LOGIN, "", text)
