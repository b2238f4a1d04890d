"""Hourly rate limits, counted by caller, project and kind of request."""

import math
import threading
import time
from collections import OrderedDict
from typing import NamedTuple

from limits import RateLimitItemPerHour
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter, RateLimiter, SlidingWindowCounterRateLimiter

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import RateLimitError
from memory_pipeline.memory.operations import RateLimit

HOUR = 3600
MAX_EXACT_LIMIT = 100_000
"""Up to this limit, the time of each request is kept. Above it, two counters estimate the rate."""


class _Window(NamedTuple):
    limiter: RateLimiter
    used: float


class RateLimits:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        # A shared `MemoryStorage` would scan all its keys after every request, and never drop one.
        # So each window has its own storage, and the least recently used window comes first.
        self._windows: OrderedDict[tuple[str, str, RateLimit], _Window] = OrderedDict()

    def count(self, caller: Caller, project: str, kind: RateLimit) -> None:
        """Count one request, or raise `RateLimitError`. Refused requests are not counted."""
        limit = RateLimitItemPerHour(getattr(self._settings, f"limit_{kind}"))
        with self._lock:
            limiter = self._limiter((caller.id, project, kind), limit.amount)
            if limiter.hit(limit):
                return
            reset, remaining = limiter.get_window_stats(limit)
        # A slot may have come free between the two calls.
        wait = 1 if remaining else max(math.ceil(reset - time.time()), 1)
        raise RateLimitError(
            f"The {kind} limit of {limit.amount:,} an hour is used up for project {project}. "
            f"Try again in {wait:,} s, or raise limit_{kind} on the server.",
            wait,
        )

    def _limiter(self, key: tuple[str, str, RateLimit], limit: int) -> RateLimiter:
        now, windows = time.time(), self._windows
        while windows and next(iter(windows.values())).used < now - HOUR:
            windows.popitem(last=False)
        is_exact = limit <= MAX_EXACT_LIMIT
        strategy = MovingWindowRateLimiter if is_exact else SlidingWindowCounterRateLimiter
        limiter = windows.pop(key).limiter if key in windows else strategy(MemoryStorage())
        windows[key] = _Window(limiter, now)
        return limiter
