"""What the hook leaves for `mem doctor`: its fault log, and when each agent last ran it."""

import time
from contextlib import suppress
from pathlib import Path

from memory_pipeline.config.locations import find_home, hook_folder, hook_log
from memory_pipeline.domain.errors import InputError
from memory_pipeline.memory.capture.spool import Spool
from memory_pipeline.redaction import masking, redact
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.system.files import make_private_folder, private_opener

_MAX_LOG_BYTES, _MAX_REDACTED_LENGTH = 256_000, 20_000
_RECENT_SECONDS, _STUCK_SECONDS = 24 * 60 * 60, 120


_LAST_FIRED_FOLDER = "last-fired"


def log_fault(fault: BaseException) -> None:
    """Append an exception, redacted, to the hook's log. The hook must not show it to the agent."""
    with suppress(OSError, ValueError):  # There is nowhere else to report these.
        log = hook_log(make_private_folder(find_home()))
        is_full = log.exists() and log.stat().st_size > _MAX_LOG_BYTES
        with masking(known_secrets()):  # A fault may quote a command or its output.
            cause = " ".join(redact(str(fault)[:_MAX_REDACTED_LENGTH]).text.split())[:500]
        now, mode = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), "w" if is_full else "a"
        with open(log, mode, encoding="utf-8", errors="replace", opener=private_opener) as file:
            print(now, f"{type(fault).__name__}: {cause}", file=file)


def recent_fault(home: Path) -> str | None:
    """Return the last line of the hook's log, if it was written in the past day."""
    log = hook_log(home)
    if not log.exists() or time.time() - log.stat().st_mtime >= _RECENT_SECONDS:
        return None
    return log.read_text("utf-8", "replace").strip().rpartition("\n")[2]


def count_stuck_actions(home: Path) -> int:
    """Return how many commands and edits are queued if the oldest is over 2 minutes old, else 0."""
    with suppress(InputError):  # `mem doctor` reports bad settings separately.
        waiting = Spool(hook_folder(home)).waiting()
        if waiting and time.time() - int(waiting[0].name.partition("-")[0]) / 1e9 > _STUCK_SECONDS:
            return len(waiting)
    return 0


def record_fired(home: Path, agent: str) -> None:
    """Record that an agent ran the hook just now, which proves that its installation works."""
    with suppress(OSError):  # The hook answers on a full or read-only disk too.
        (make_private_folder(home / _LAST_FIRED_FOLDER) / agent).touch(0o600)


def last_fired(home: Path, agent: str) -> float | None:
    """Return the time at which an agent last ran the hook, or `None` if it never has."""
    try:
        return (home / _LAST_FIRED_FOLDER / agent).stat().st_mtime
    except OSError:
        return None
