"""The environment variables that a workflow's commands get."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from memory_pipeline.agents.sandbox.allow_list import CREDENTIAL, in_home
from memory_pipeline.redaction import redact
from memory_pipeline.system.text import word_set

# A list of what is harmless: no list of what is secret could be complete.
_PASSED = word_set("""
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE LC_* TZ TMPDIR XDG_*_HOME SSL_CERT_FILE SSL_CERT_DIR
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONDONTWRITEBYTECODE UV_CACHE_DIR
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT GOCACHE GOMODCACHE JAVA_HOME
    GRADLE_USER_HOME NVM_DIR PNPM_HOME VOLTA_HOME ASDF_DATA_DIR GEM_HOME GEM_PATH DOTNET_ROOT
    NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT
""")
# These open the user's model account, memory and Prefect server.
_RESERVED = ("ANTHROPIC_*", "POIMEN_*", "PREFECT_*")
_NO_KEYS = {"POIMEN_HOME", "POIMEN_PROJECT"}
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}


def scrubbed_environment(names: Iterable[str] = ()) -> dict[str, str]:
    """Return the variables that a toolchain needs, and those with the given names or patterns."""
    return _UNATTENDED | {name: os.environ[name] for name in _matching([*_PASSED, *names])}


def requested_variables(patterns: Iterable[str]) -> set[str]:
    """Return the variables that a workflow's `env` adds. Poimen's own keys are never among them."""
    return _matching(patterns) - _matching(_PASSED) - _keys()


def withheld_variables(patterns: Iterable[str]) -> set[str]:
    """Return those of Poimen's own keys that a workflow's `env` names in full."""
    return _keys().intersection(patterns)


def _keys() -> set[str]:
    return _matching(_RESERVED) - _NO_KEYS


def _matching(patterns: Iterable[str]) -> set[str]:
    return {name for pattern in patterns for name in os.environ if fnmatchcase(name, pattern)}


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


def package_variables(*, with_logins: bool) -> dict[str, str]:
    named = {name: value for name, value in os.environ.items() if name.lower() in _VARIABLES}
    return named if with_logins else {name: _anonymous(value) for name, value in named.items()}


def package_config_files() -> Iterator[tuple[str, bytes]]:
    """Yield the tools' settings without their credentials, each with its path in a home."""
    for name in _FILES:
        with suppress(OSError):
            lines = map(_anonymous, os.fsdecode(in_home(name).read_bytes()).splitlines())
            kept = (line for line in lines if not CREDENTIAL.search(os.fsencode(line)))
            yield name, os.fsencode(redact("\n".join(kept)).text)


def _anonymous(text: str) -> str:
    return re.sub(_LOGIN, "", text)
