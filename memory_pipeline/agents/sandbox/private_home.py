"""The private HOME folder of a worktree's sandboxed commands.

Tools write their caches there, so that nothing they write is later run outside the sandbox.
Symlinks in it point to the readable parts of the user's home.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from memory_pipeline.agents.sandbox.allow_list import PACKAGE_STORES, TOOLCHAINS, in_home
from memory_pipeline.system.files import make_private_folder


class PrivateHome:
    def __init__(self, worktree: Path) -> None:
        self._folder = worktree.with_name(f".{worktree.name}") / "sandbox"
        self.path, self.git_settings = self._folder / "home", self._folder / "gitconfig"
        self._own_stores, self._manifest = self._folder / "own-stores", self._folder / "set-up"

    def is_used(self) -> bool:
        """Return whether a sandboxed command has run in the worktree."""
        return self._folder.exists()

    def use_own_stores(self) -> None:
        """Remove the symlinks to the user's package caches, so that a setup can download here."""
        make_private_folder(self.path)
        self._own_stores.touch()
        for link in (self.path / name for name in PACKAGE_STORES):
            if self._has_no_symlink(link) and link.is_symlink():
                link.unlink()

    def mark_set_up(self) -> None:
        """Record the files that the setup command created here, so that `leftovers` skips them."""
        if self.is_used():
            made = (path for path in self._top_entries() if not path.is_symlink())
            self._manifest.write_bytes(b"\0".join(map(os.fsencode, made)))

    def leftovers(self) -> list[Path]:
        """Return the symlinks, and entries that the setup did not make, in the top two levels."""
        kept = self._manifest.read_bytes().split(b"\0") if self._manifest.exists() else []
        entries = self._top_entries()
        return [path for path in entries if path.is_symlink() or os.fsencode(path) not in kept]

    def link_readable_paths(self, readable: Iterable[Path]) -> None:
        """Create symlinks to the toolchains, and to the readable paths in the user's home."""
        make_private_folder(self.path)
        stores = () if self._own_stores.exists() else PACKAGE_STORES
        links = {self.path / name: in_home(name) for name in (*TOOLCHAINS, *stores)}
        home = Path.home()
        links |= {self.path / p.relative_to(home): p for p in readable if home in p.parents}
        for link, target in sorted(links.items()):
            if os.path.exists(target) and not os.path.lexists(link) and self._has_no_symlink(link):
                with suppress(OSError):  # A command has put something in the way.
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(target)

    def add(self, name: str, content: bytes) -> None:
        """Write a tool's config file, unless a file or a symlink is already there."""
        path = self.path / name
        if self._has_no_symlink(path):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(path, "xb") as file:
                    file.write(content)

    def variables(self, env: Mapping[str, str], temporary: str) -> dict[str, str]:
        """Return `env` with tools pointed at this home, including Java's, which ignore `HOME`."""
        maven = f"{env.get('MAVEN_OPTS', '')} -Duser.home={self.path}".strip()
        return {
            **env,
            "HOME": str(self.path),
            "TMPDIR": temporary,
            "GIT_CONFIG_GLOBAL": str(self.git_settings),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GRADLE_USER_HOME": str(self.path / ".gradle"),
            **({} if " " in str(self.path) else {"MAVEN_OPTS": maven}),  # Maven splits at spaces.
        }

    def _top_entries(self) -> list[Path]:
        """Return the entries of the home's top two levels, children before their parents."""
        outer = list(self.path.glob("*"))
        folders = (path for path in outer if path.is_dir() and not path.is_symlink())
        return [*(path for folder in folders for path in folder.glob("*")), *outer]

    def _has_no_symlink(self, path: Path) -> bool:
        """Return whether a path's parents are free of symlinks, which a command could plant."""
        return Path(os.path.realpath(path.parent)) == path.parent
