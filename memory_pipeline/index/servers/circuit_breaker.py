"""A circuit breaker, so that a server's timeout or refusal delays one request instead of all."""

import threading
import time
from collections.abc import Callable

from memory_pipeline.domain.errors import ServiceError

_POLL_SECONDS = 0.5


class CircuitBreaker:
    """Once tripped, fails requests at once, until a background thread sees the server recover."""

    def __init__(self, is_still_failing: Callable[[], bool]) -> None:
        self._is_still_failing = is_still_failing
        self._watching = threading.Lock()
        self._fault: ServiceError | None = None

    def require_closed(self) -> None:
        if fault := self._fault:
            raise type(fault)(*fault.args)

    def trip(self, fault: ServiceError) -> None:
        if self._watching.acquire(blocking=False):
            self._fault = fault
            threading.Thread(target=self._watch, name="poimen-breaker", daemon=True).start()

    def _watch(self) -> None:
        try:
            while self._is_still_failing():
                time.sleep(_POLL_SECONDS)
        finally:
            self._fault = None
            self._watching.release()
