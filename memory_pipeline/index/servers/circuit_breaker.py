"""Pay for a server's timeout or refusal once, and not on every request."""

import threading
import time
from collections.abc import Callable

from memory_pipeline.domain.errors import ServiceError

_PAUSE_SECONDS = 0.5


class CircuitBreaker:
    """Once tripped, it fails requests at once, until a thread has seen the fault end."""

    def __init__(self, lasts: Callable[[], bool]) -> None:
        self._lasts = lasts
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
            while self._lasts():
                time.sleep(_PAUSE_SECONDS)
        finally:
            self._fault = None
            self._watching.release()
