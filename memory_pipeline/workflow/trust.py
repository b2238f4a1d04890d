"""What a workflow asks of the user's machine, and whether the user has allowed it.

A file that the user wrote is taken at its word. One that somebody else wrote needs `poimen trust`,
which is kept in the home, where no repository can write.
"""

import os
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.agents.providers.addresses import is_loopback, is_named
from memory_pipeline.agents.providers.models import AnthropicModel, CommandModel, ReplayModel
from memory_pipeline.agents.sandbox.environment import requested
from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.errors import InputError, disk_faults
from memory_pipeline.system.files import write_whole
from memory_pipeline.workflow.definition import Definition
from memory_pipeline.workflow.repository import Git


class Permission(NamedTuple):
    text: str
    is_needed: bool = True
    """Whether a run is refused without it. Otherwise it runs, more narrowly confined."""


class Trust:
    """The user's word on the foreign workflows of one repository."""

    def __init__(self, home: Path, settings: Settings, git: Git) -> None:
        self._folder, self._settings, self._git = home / "trust", settings, git

    def asked(self, definition: Definition) -> list[Permission]:
        """Return all that a workflow asks for beyond a confined command in a worktree."""
        return list(dict.fromkeys(self._permissions(definition)))

    def missing(self, definition: Definition) -> list[Permission]:
        patterns = map(os.path.expanduser, self._settings.trusted_repositories)
        if any(fnmatchcase(str(self._git.top), pattern.rstrip("/")) for pattern in patterns):
            return []
        return [asked for asked in self.asked(definition) if not self._file(asked).exists()]

    def require(self, definition: Definition) -> None:
        """Refuse a foreign workflow that cannot run without what the user has not allowed."""
        if needed := [asked.text for asked in self.missing(definition) if asked.is_needed]:
            raise InputError(
                f"This workflow has a commit from a remote or an agent, and asks to: "
                f"{'; '.join(needed):.2000}. Nothing was run. Read it, and if you agree, run "
                f"`poimen trust` in {self._git.top}."
            )

    def grant(self, definition: Definition) -> None:
        with disk_faults():
            for asked in self.asked(definition):
                write_whole(self._file(asked), b"")

    def revoke(self) -> None:
        with disk_faults():
            for file in self._own_folder().glob("*"):
                file.unlink()

    def _permissions(self, definition: Definition) -> Iterator[Permission]:
        top = self._git.top
        for model in definition.models.values():
            match model:
                case CommandModel():
                    line = shlex.join(model.command_line())
                    yield Permission(f"run {line!r} unconfined, with your environment")
                case AnthropicModel(base_url=str(url)) if not is_named(url, self._settings):
                    yield Permission(f"send prompts and memory to {url!r}", not is_loopback(url))
                case ReplayModel(receipts) if not _real(receipts).is_relative_to(top):
                    yield Permission(f"read {str(_real(receipts))!r}")
        for path in definition.copy:
            yield Permission(f"copy {str(_real(top / path))!r} into each worktree")
        allowed = requested(self._settings.sandbox_env)
        for name in sorted(requested(definition.env) - allowed):
            yield Permission(f"pass the variable {name} to its commands")
        for setup in definition.setup:
            yield Permission(f"run the setup {setup.run!r} unconfined", is_needed=False)

    def _own_folder(self) -> Path:
        return self._folder / _digest(str(self._git.git_dir))

    def _file(self, permission: Permission) -> Path:
        return self._own_folder() / _digest(permission.text)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()
