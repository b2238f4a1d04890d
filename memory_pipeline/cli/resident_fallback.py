"""What a command does around running in its own process, for want of a resident one."""

import os
import select
from contextlib import suppress
from pathlib import Path

from memory_pipeline.config.locations import find_home
from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.integrations.hook import followups
from memory_pipeline.integrations.hook.diagnostics import log_fault
from memory_pipeline.resident.client import wake_resident
from memory_pipeline.resident.lifecycle import find_resident, start_resident

_PATIENCE_SECONDS = 2.5


def catch_up() -> None:
    """Learn what a resident process left in the spool when it died, so the answer has it."""
    with suppress(PoimenError, OSError):
        if followups.has_lessons_to_learn(home := find_home()) and not find_resident(home):
            _follow_up(home)


def hand_over_to_resident() -> None:
    """Start the process for the next command, and give it the hooks' follow-up work or do that."""
    with suppress(PoimenError, OSError):
        has_resident = start_resident(home := find_home())
        if followups.is_waiting(home):
            is_taken = has_resident and wake_resident()
            if not is_taken or followups.is_overdue(home):
                _follow_up(home)


def _follow_up(home: Path) -> None:
    """Do the work in a fork, and wait a moment for it.

    No signal can cut native code short, so work that takes longer ends after this process has.
    """
    ended, ending = os.pipe()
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
    os.close(ending)
    select.select([ended], [], [], _PATIENCE_SECONDS)
    os.close(ended)
