"""The hook that agents run around each use of a tool. It never fails, and never holds them up."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from memory_pipeline.integrations.hook.faults import note_fault

DEADLINE_SECONDS = 3


class OverdueError(BaseException):
    """Not an `Exception`, so that nothing on the way mistakes it for its own."""


@contextmanager
def guarded() -> Iterator[None]:
    """End a block at the deadline, and write any fault of it to the hook's log and nowhere else."""

    def overdue(number: int, frame: object) -> None:
        raise OverdueError(f"no answer within {DEADLINE_SECONDS} seconds")

    signal.signal(signal.SIGALRM, overdue)
    signal.alarm(DEADLINE_SECONDS)
    try:
        try:
            yield
        finally:
            signal.alarm(0)
    except BaseException as fault:  # noqa: BLE001
        note_fault(fault)
