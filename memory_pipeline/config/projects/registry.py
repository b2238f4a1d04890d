"""The registry file in which a home records its repositories and their projects."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from memory_pipeline.config.projects.checkouts import (
    KnownRepository,
    RegistryState,
    Split,
    birth_of,
    stamp_of,
)
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.config.projects.registration import add_entry, admit, move
from memory_pipeline.domain.errors import StoreError, disk_faults
from memory_pipeline.system.files import locked, write_atomically
from memory_pipeline.system.git import Repository, enclosing_repository
from memory_pipeline.system.text import clean

VERSION = 1


class ProjectRegistry:
    """The lookup from repository to project. An unchanged clone needs no lock or git process."""

    def __init__(self, home: Path, *, for_reading: bool = False) -> None:
        """With `for_reading`, never create a home or record changes to a known clone."""
        self.home, self._for_reading = home, for_reading
        self._logs = home / "log"
        self._file = self._logs / ".repositories.json"
        self._unsaved: RegistryState | None = None

    def project_of(self, folder: Path) -> str:
        """Return the project of an absolute path. A submodule has that of its superproject."""
        repository = enclosing_repository(folder)
        if repository is None:
            return GLOBAL
        if (outer := repository.outermost()) != repository:
            self.identify(repository)  # So that data under its own name gets copied.
        return self.identify(outer)["project"]

    def former_project_of(self, folder: Path) -> str | None:
        """Return the project of a deleted folder, if a known clone used to contain it."""
        tops = {
            Path(checkout["top"]): entry["project"]
            for entry in self._read()["known"]
            for checkout in entry["checkouts"]
        }
        gone = (path for path in (folder, *folder.parents) if not os.path.isdir(path))
        return next((tops[path] for path in gone if path in tops), None)

    def identify(self, clone: Repository) -> KnownRepository:
        """Return the known repository of a clone, and register the clone if it is new."""
        seen = (birth_of(clone), str(clone.git_dir))
        for entry in self._read()["known"]:
            for checkout in entry["checkouts"]:
                is_fresh = self._for_reading or checkout["stamp"] == stamp_of(clone)
                if (checkout["birth"], checkout["git_dir"]) == seen and is_fresh:
                    return entry
        if not self._for_reading or self._logs.is_dir():
            # A read-only or full disk must not prevent reads.
            with suppress(OSError), self._editing() as state:
                return admit(clone, state, self._logs)
        self._unsaved = self._read()
        return admit(clone, self._unsaved, self._logs)

    def assign(self, clone: Repository, project: str) -> None:
        """Move a clone, and the others with its origin, to the project that the user chose."""
        with disk_faults(), self._editing() as state:
            entry = admit(clone, state, self._logs)
            settled = {entry["project"], project}
            state["splits"] = [
                split
                for split in state["splits"]
                if not (split["is_copied"] and settled & {split["source"], split["project"]})
            ]
            move(entry, clone, project, state)

    def settle(self, clone: Repository, project: str) -> None:
        """Record the project that a team's server has confirmed for a repository."""
        with disk_faults(), self._editing() as state:
            entry = admit(clone, state, self._logs)
            entry["project"], entry["is_settled"] = project, True
            if entry["key"].startswith(f"{clone.name()}@"):  # All members need the same key.
                entry["key"] = entry["name"] = clean(clone.name())

    def adopt_key(self, clone: Repository, key: str) -> None:
        """Set the key prefix of a repository's files, unless another repository has it."""
        with disk_faults(), self._editing() as state:
            entry = admit(clone, state, self._logs)
            if all(other["key"] != key for other in state["known"]):
                entry["key"], entry["name"] = key, key.partition("@")[0]

    def claim(self, project: str, addresses: list[str], *, may_write: bool) -> bool:
        """Return whether a repository with these remote addresses may use a project.

        It may if the project has no address yet, or a matching one. `may_write` also reserves an
        unused project for it.
        """
        with disk_faults(), self._editing() as state:
            holders = [entry for entry in state["known"] if entry["project"] == project]
            held = [address for entry in holders for address in entry["addresses"]]
            if may_write and not holders:
                add_entry(state, project, name=project, key=project)["addresses"] = addresses
        return not held or any(_is_same_path(ours, theirs) for ours in addresses for theirs in held)

    def repositories(self, project: str) -> list[KnownRepository]:
        return [entry for entry in self._read()["known"] if entry["project"] == project]

    def splits(self) -> list[Split]:
        return self._read()["splits"]

    def since(self) -> float:
        """Return the Unix time at which the registry was created."""
        return self._read()["since"]

    def note_copied(self, done: Split) -> None:
        """Record that a checkout's data has been copied from its former project to its new one."""
        with disk_faults(), self._editing() as state:
            for split in state["splits"]:
                split["is_copied"] |= split == done

    @contextmanager
    def _editing(self) -> Iterator[RegistryState]:
        with locked(self._file.with_suffix(".lock")):
            self._unsaved = None
            yield (state := self._read())
            write_atomically(self._file, json.dumps(state, indent=1).encode())

    def _read(self) -> RegistryState:
        if self._unsaved:
            return self._unsaved
        with disk_faults():
            try:
                state: RegistryState = json.loads(self._file.read_bytes())
                version = state["version"]
            except FileNotFoundError:
                return self._first_state()
            except (ValueError, KeyError, TypeError) as error:
                raise StoreError(
                    f"{self._file} is damaged. Restore it from a backup, or delete it: each "
                    "repository then gets the project of its present name."
                ) from error
        if version != VERSION:
            raise StoreError(f"{self._file} is of a newer Poimen. Upgrade this one.")
        return state

    def _first_state(self) -> RegistryState:
        names = os.listdir(self._logs) if self._logs.is_dir() else []
        stored = sorted(clean(name) for name in names if not name.startswith("."))
        return RegistryState(
            version=VERSION, since=time.time(), earlier_projects=stored, known=[], splits=[]
        )


def is_ambiguous(address: str) -> bool:
    """Return whether a remote's path has over two parts, so its default name may not be unique."""
    # The default name uses only the last two parts of the path.
    return len(_path(address)) > 2


def _is_same_path(first: str, second: str) -> bool:
    """Return whether one address's path ends with the other's, whatever the hosts."""
    # Members reach one host by several aliases, and HTTPS may add a prefix such as `scm/`.
    return all(a == b for a, b in zip(_path(first)[::-1], _path(second)[::-1], strict=False))


def _path(address: str) -> list[str]:
    return address.lower().split("/")[1:]
