"""When each agent last ran its hook, which is the only proof that an installation works."""

from contextlib import suppress
from pathlib import Path

from memory_pipeline.system.files import make_private_folder

_FOLDER = "last-fired"


def note_fired(home: Path, agent: str) -> None:
    with suppress(OSError):  # The hook answers on a full or read-only disk too.
        (make_private_folder(home / _FOLDER) / agent).touch(0o600)


def last_fired(home: Path, agent: str) -> float | None:
    try:
        return (home / _FOLDER / agent).stat().st_mtime
    except OSError:
        return None
