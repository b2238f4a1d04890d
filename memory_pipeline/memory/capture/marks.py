"""What hooks remember of a conversation, as empty files that are named by a hash."""

import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from memory_pipeline.system.files import make_private_folder

_LIFETIME_SECONDS = 7 * 24 * 60 * 60


class Marks:
    def __init__(self, home: Path) -> None:
        self._folder = home / "marks"

    def attend_to(self, actor: str, *, with_looks: bool) -> None:
        """Until an actor has had a failure, nothing that it does can be a fix.

        A command that only looks around can be one only after a command was refused.
        """
        make_private_folder(self._folder)
        for looks in {False, with_looks}:
            self._path("attended", actor, looks).touch(0o600)

    def attends_to(self, actor: str, *, with_looks: bool = False) -> bool:
        return self._path("attended", actor, with_looks).exists()

    def is_first_time(self, listener: str, message: str, *, if_unknown: bool = True) -> bool:
        """Whether a conversation or an actor is yet to be given a message. From now on it has.

        `if_unknown` is the answer on a disk that cannot keep that.
        """
        try:
            make_private_folder(self._folder)
            self._path("told", listener, message).touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        except OSError:
            return if_unknown
        return True

    def drop_lapsed(self) -> None:
        for mark in self._folder.glob("*"):
            with suppress(OSError):
                if time.time() - mark.stat().st_mtime > _LIFETIME_SECONDS:
                    mark.unlink()

    def _path(self, *parts: object) -> Path:
        return self._folder / sha256(ascii(parts).encode()).hexdigest()[:16]
