"""Which repository a folder belongs to.

Every command asks, so the answer is read from git's own files and starts no process.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

_ORIGIN = re.compile(r'^\s*\[remote\s+"origin"\][^\[]*?^\s*url\s*=\s*"?([^"\r\n]+)', re.M | re.I)
_REMOTE = re.compile(r"(?!file://)(?:[\w+]+://[^/]*/|[^/:]+:)(.+)")
_CLONES_OF_CLONES = 8


class Repository(NamedTuple):
    """A checkout. Its clones and worktrees have the same `name`."""

    top: Path
    git_dir: Path
    name: str
    has_remote: bool

    def main_folder(self) -> Path:
        """The checkout that its worktrees come from, and that outlasts them."""
        return self.git_dir.parent if self.git_dir.name == ".git" else self.top

    def identity(self) -> str:
        """The name, made unique: two repositories without a remote may share a folder name."""
        if self.has_remote:
            return self.name
        return f"{self.name}@{self._first_commit() or self.git_dir}"

    def _first_commit(self) -> str:
        import subprocess

        command = ["git", f"--git-dir={self.git_dir}", "rev-list", "--max-parents=0", "HEAD", "--"]
        try:
            commits = subprocess.run(command, capture_output=True, text=True).stdout.split()
        except FileNotFoundError:
            return ""
        return commits[-1][:12] if commits else ""


def enclosing_repository(folder: Path) -> Repository | None:
    """The innermost repository that holds an absolute path."""
    for top in (folder, *folder.parents):
        if git_dir := _git_dir(top):
            return Repository(top, git_dir, *_name(git_dir))
    return None


def _git_dir(top: Path) -> Path | None:
    """The folder that all the worktrees of a checkout share."""
    git_dir = top / ".git"
    if pointer := _read(git_dir).removeprefix("gitdir:").strip():
        git_dir = top / pointer
        git_dir /= _read(git_dir / "commondir").strip()
    return git_dir.resolve() if os.path.isfile(git_dir / "HEAD") else None


def _name(git_dir: Path) -> tuple[str, bool]:
    for _ in range(_CLONES_OF_CLONES):
        origin = _ORIGIN.search(_read(git_dir / "config"))
        if not origin:
            break
        url = origin[1].strip()
        if remote := _REMOTE.fullmatch(url):
            return "-".join(remote[1].strip("/").removesuffix(".git").split("/")[-2:]), True
        # A clone of a local folder goes by the name of what it was cloned from.
        upstream = (git_dir.parent / url.removeprefix("file://")).resolve()
        git_dir = _git_dir(upstream) or upstream
    main_folder = git_dir.parent if git_dir.name == ".git" else git_dir
    return main_folder.name.removesuffix(".git"), False


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
