"""Which of a project's Skills and runs came from a token that does not own the whole server.

The marks are files beside the log, because an archive can bring any event into the log.
"""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct

from memory_pipeline.config.locations import GLOBAL
from memory_pipeline.domain.access import EVERY_PROJECT, Caller
from memory_pipeline.domain.errors import StoreError, disk_faults
from memory_pipeline.system.files import write_atomically
from memory_pipeline.system.text import stored_path


class Reach(Struct, frozen=True):
    """How far a token's agents may go: its project, and perhaps `global`. A stored format."""

    author: str
    reads_global: bool

    @classmethod
    def of(cls, caller: Caller) -> Self | None:
        """Return `None` for a caller who administers every project, and so needs no limit."""
        if caller.may("admin", EVERY_PROJECT):
            return None
        return cls(caller.name, caller.may("read", GLOBAL))


def narrowest(reaches: Iterable[Reach | None]) -> Reach | None:
    return min(filter(None, reaches), key=lambda reach: reach.reads_global, default=None)


class TokenMarks:
    def __init__(self, home: Path, project: str, kind: Literal["skills", "runs"]) -> None:
        self._folder = home / "server" / "from-tokens" / stored_path(project) / kind

    def get(self, name: str) -> Reach | None:
        with disk_faults():
            try:
                return msgspec.json.decode(self._file(name).read_bytes(), type=Reach)
            except FileNotFoundError:
                return None
            except msgspec.DecodeError as error:
                raise StoreError(f"{self._file(name)} is damaged. Restore it.") from error

    def add(self, name: str, reach: Reach) -> None:
        """Call before the change itself. A mark only ever narrows."""
        with disk_faults():
            write_atomically(
                self._file(name), msgspec.json.encode(narrowest([reach, self.get(name)]))
            )

    def clear(self, name: str) -> None:
        with disk_faults():
            self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self._folder / sha256(name.encode(errors="surrogatepass")).hexdigest()
