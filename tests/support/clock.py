"""A fake clock, and concurrent calls."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from memory_pipeline.domain.errors import PoimenError

THREADS = 40


class Clock:
    """Stands in for `time.time` or `time.monotonic`, and moves only when it is told to."""

    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now

    def skip(self, seconds):
        self.now += seconds


def at_once(work, times=THREADS):
    """Call `work` from many threads at once, and return each result or `PoimenError`."""
    start = threading.Barrier(THREADS)

    def attempt(_):
        try:
            return work()
        except PoimenError as error:
            return error

    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(THREADS):
            pool.submit(start.wait)
        return list(pool.map(attempt, range(times)))
