"""Lend a worktree the agents' settings that the user has not committed, such as hooks.

They are there only while an agent command runs. So no commit has them, and no verifier or confined
model can read the keys that such files often hold.
"""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.workflow.repository import Git

# The folders of hooks come too, since a hook whose script is missing may block every tool.
PATTERNS = (
    *(".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/**/*", ".mcp.json"),
    *(".codex/hooks.json", ".codex/config.toml", ".codex/hooks/**/*"),
    *(".cursor/hooks.json", ".cursor/mcp.json", ".cursor/cli.json", ".cursor/hooks/**/*"),
    *(".gemini/settings.json", ".gemini/hooks/**/*"),
    *("opencode.json", "opencode.jsonc", ".opencode/opencode.json*", ".opencode/plugin*/*"),
)

_WARN = logging.getLogger("poimen").warning


class AgentSettings:
    """A loan is recorded in folders beside the worktree, so that it can be ended after a crash."""

    def __init__(self, repository: Git, worktree: Path) -> None:
        self._repository, self._worktree = repository, worktree
        self._loan = worktree.with_name(f".{worktree.name}") / "loan"
        self._lent, self._displaced = self._loan / "lent", self._loan / "displaced"

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Within the block, the worktree has the settings of the user's checkout."""
        try:
            with disk_faults():
                for name in self._uncommitted():
                    self._lend(name)
            yield
        finally:
            self.take_back()

    def take_back(self) -> None:
        """Leave the worktree with the files that it had before."""
        if not self._loan.exists():
            return
        with disk_faults():
            for name in _files_in(self._lent):
                if self._is_inside(name):
                    self._withdraw(name)
                (self._lent / name).unlink()
            for name in filter(self._is_inside, _files_in(self._displaced)):
                _move(self._displaced / name, self._worktree / name)
            shutil.rmtree(self._loan)

    def _uncommitted(self) -> list[str]:
        """Return the settings that `HEAD` lacks. `git status` misses `skip-worktree` files."""
        top, ask = self._repository.top, self._repository.ask
        found = (path for pattern in PATTERNS for path in top.glob(pattern) if path.is_file())
        names = {str(path.relative_to(top)) for path in found}
        if not names:
            return []
        roots = {Path(name).parts[0] for name in names}
        listing = ask("ls-tree", "-r", "-z", "HEAD", "--", *roots)
        blobs = {name: blob for blob, name in re.findall(r" (\w+)\t([^\0]*)", listing)}
        return [
            name
            for name in sorted(names)
            if name not in blobs or blobs[name] != ask("hash-object", "--", name)
        ]

    def _lend(self, name: str) -> None:
        source, target = self._repository.top / name, self._worktree / name
        if _is_same(source, target):
            return
        if not self._is_inside(name) or target.is_dir():
            _WARN("%s does not get your %s: another file is in its way.", self._worktree.name, name)
            return
        if target.is_symlink() or target.exists():
            _move(target, self._displaced / name)
        for copy in (self._lent / name, target):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)

    def _withdraw(self, name: str) -> None:
        target = self._worktree / name
        if any(_is_same(folder / name, target) for folder in (self._lent, self._displaced)):
            target.unlink()
        elif target.is_symlink() or target.exists():
            kept = self._worktree.with_name(f"{self._worktree.name}~{token_hex(3)}") / name
            _move(target, kept)
            _WARN("You have not committed %s, so the agent's edit of it is only in %s.", name, kept)
        with suppress(OSError):  # At the first folder that is not empty.
            for folder in Path(name).parents[:-1]:
                (self._worktree / folder).rmdir()

    def _is_inside(self, name: str) -> bool:
        """Whether the way to a file is by folders alone. A link could lead out of the worktree."""
        folders = (self._worktree / folder for folder in Path(name).parents[:-1])
        return not any(folder.is_symlink() or folder.is_file() for folder in folders)


def _files_in(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return [str(path.relative_to(folder)) for path in files]


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and first.read_bytes() == second.read_bytes()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
