"""The log of the hook's faults, which it may show to no one."""

import time
from contextlib import suppress
from pathlib import Path

from memory_pipeline.config.locations import find_home, hook_folder, hook_log
from memory_pipeline.domain.errors import InputError
from memory_pipeline.memory.capture.spool import Spool
from memory_pipeline.system.files import make_private_folder, private_opener

_LOG_BYTES, _JUDGED = 256_000, 20_000
_RECENT_SECONDS, _STUCK_SECONDS = 24 * 60 * 60, 120


def log_fault(fault: BaseException) -> None:
    try:
        log = hook_log(make_private_folder(find_home()))
        is_full = log.exists() and log.stat().st_size > _LOG_BYTES
        with open(
            log, "w" if is_full else "a", encoding="utf-8", errors="replace", opener=private_opener
        ) as file:
            cause = " ".join(_without_secrets(str(fault)[:_JUDGED]).split())[:500]
            print(
                time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                f"{type(fault).__name__}: {cause}",
                file=file,
            )
    except (OSError, ValueError):
        pass  # There is nowhere left to say it.


def _without_secrets(message: str) -> str:
    """A fault may quote the command or the output that it was about."""
    from memory_pipeline.redaction import masking, redact
    from memory_pipeline.redaction.environment_secrets import known_secrets

    with masking(known_secrets()):
        return redact(message).text


_FOLDER = "last-fired"


def record_fired(home: Path, agent: str) -> None:
    with suppress(OSError):  # The hook answers on a full or read-only disk too.
        (make_private_folder(home / _FOLDER) / agent).touch(0o600)


def last_fired(home: Path, agent: str) -> float | None:
    try:
        return (home / _FOLDER / agent).stat().st_mtime
    except OSError:
        return None


def recent_fault(home: Path) -> str | None:
    """Return the last line of the hook's log, if it was written in the past day."""
    log = hook_log(home)
    if not log.exists() or time.time() - log.stat().st_mtime >= _RECENT_SECONDS:
        return None
    return log.read_text("utf-8", "replace").strip().rpartition("\n")[2]


def count_stuck_actions(home: Path) -> int:
    """Return how many actions are in the spool if the oldest has waited too long, or else 0."""
    with suppress(InputError):  # `mem doctor` reports bad settings separately.
        waiting = Spool(hook_folder(home)).waiting()
        if waiting and time.time() - int(waiting[0].name.partition("-")[0]) / 1e9 > _STUCK_SECONDS:
            return len(waiting)
    return 0
