"""Lazy loading of models, and access to the Hugging Face Hub."""

import threading
import time
from collections.abc import Callable
from functools import cache
from textwrap import shorten
from typing import Generic, TypeVar

from memory_pipeline.domain.errors import ModelUnavailableError, PoimenError, first_line

T = TypeVar("T")

_HUB_SECONDS = 10.0
_RETRY_SECONDS = 60.0  # A failure is cached, so that offline work does not retry each download.


def route_hub() -> None:
    """Give the Hub client Poimen's HTTP transport if a proxy is set. Call before downloading."""
    from urllib.request import getproxies  # Slow to import, and most commands download nothing.

    if getproxies():
        _replace_hub_client()


@cache
def _replace_hub_client() -> None:
    """Replace the Hub's HTTP client. A second call would abort downloads, hence the cache."""
    import httpx2
    from huggingface_hub import constants, set_client_factory
    from huggingface_hub.utils._http import hf_request_event_hook

    from memory_pipeline.system.http.client import ProxyTransport

    constants.HF_HUB_DISABLE_XET = True  # The Xet downloader would bypass this transport.
    set_client_factory(
        lambda: httpx2.Client(
            transport=ProxyTransport(public=True),
            event_hooks={"request": [hf_request_event_hook]},
            follow_redirects=True,
            timeout=None,
        )
    )


def require_hub(repository: str, file: str, revision: str | None = None) -> None:
    """Raise at once if a Hugging Face file is unreachable, where a download would keep retrying."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    get_hf_file_metadata(hf_hub_url(repository, file, revision=revision), timeout=_HUB_SECONDS)


class Lazy(Generic[T]):
    """A thread-safe loader that loads a model on the first call."""

    def __init__(self, name: str, load: Callable[[], T]) -> None:
        self._name = name
        self._load = load
        self._lock = threading.Lock()
        self._loaded: T | None = None
        self._failure: tuple[float, Exception] | None = None

    def __call__(self) -> T:
        with self._lock:
            if self._loaded is None:
                self._loaded = self._attempt()
            return self._loaded

    def _attempt(self) -> T:
        if self._failure is None or time.monotonic() - self._failure[0] > _RETRY_SECONDS:
            try:
                return self._load()
            except PoimenError:
                raise
            except Exception as error:  # noqa: BLE001 - the hub and the runtimes share no error type
                self._failure = (time.monotonic(), error)
        cause = self._failure[1]
        raise ModelUnavailableError(
            f"The model {self._name} cannot be loaded ({shorten(first_line(cause), 200)})."
        ) from cause
