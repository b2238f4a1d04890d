"""The short-lived process that a hook leaves behind, to do what the hook has no time for."""

import logging
import os
import signal
from contextlib import closing

from memory_pipeline.integrations.hook import note_fault
from memory_pipeline.locations import find_home

_LIFETIME_SECONDS = 600


class _ToHookLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" {record.exc_info[1]!r}" if record.exc_info else ""
        note_fault(RuntimeWarning(record.getMessage() + cause))


def main() -> None:
    os.nice(10)
    signal.alarm(_LIFETIME_SECONDS)  # What it leaves undone stays in the spool.
    logging.getLogger("poimen").addHandler(_ToHookLog())
    try:
        from memory_pipeline.memory.capture.draining import drain
        from memory_pipeline.memory.facade import open_store
        from memory_pipeline.memory.vectors import ON_THE_SIDE, embed_pending

        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # `drain` takes the lock for itself.
        drained = drain(find_home())
        for held_up in drained.faults.values():
            note_fault(held_up)
        for project in drained.gained:
            with closing(open_store(project=project)) as store:
                embed_pending(store, ON_THE_SIDE)
    except Exception as fault:  # noqa: BLE001
        note_fault(fault)


if __name__ == "__main__":
    main()
