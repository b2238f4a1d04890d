"""Run `hook`, `lookup`, `brief` or `query` in the caller's process when no resident answers."""

import os
import select
from contextlib import suppress
from pathlib import Path

from memory_pipeline.cli.programs import MEM
from memory_pipeline.config.locations import find_home
from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.integrations.hook import followups
from memory_pipeline.integrations.hook.diagnostics import log_fault
from memory_pipeline.resident.client import wake_resident
from memory_pipeline.resident.lifecycle import find_resident, start_resident

_FORK_WAIT_SECONDS = 2.5


def run_without_resident(arguments: list[str]) -> int:
    """Run a `mem` command here and return its status. Then try to start a resident process."""
    with suppress(PoimenError, OSError):  # First learn what a dead process left in the spool.
        if followups.has_lessons_to_learn(home := find_home()) and not find_resident(home):
            _follow_up_in_fork(home)
    status = MEM.run(arguments)
    with suppress(PoimenError, OSError):
        has_resident = start_resident(home := find_home())
        if followups.has_pending_work(home):
            is_handed_over = has_resident and wake_resident()
            if not is_handed_over or followups.is_overdue(home):
                _follow_up_in_fork(home)
    return status


def _follow_up_in_fork(home: Path) -> None:
    """Learn from the hooks' queued actions in a forked process, and wait briefly for it."""
    # A signal cannot interrupt native code, so slow work must be able to outlive this process.
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.setsid()
            for stream in (0, 1, 2):  # An agent waits until these are closed.
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            followups.learn_and_exchange(home, wait=False)
        except Exception as fault:  # noqa: BLE001
            log_fault(fault)
        finally:
            os._exit(0)
    os.close(writer)
    select.select([reader], [], [], _FORK_WAIT_SECONDS)
    os.close(reader)
