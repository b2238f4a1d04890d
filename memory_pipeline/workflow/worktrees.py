"""A worktree, whose files can be saved as a tree and put back.

It has an index of Poimen's own, beside it. So nothing that an agent tells git, by committing,
staging or switching branches, changes what is saved.
"""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from memory_pipeline.errors import disk_faults
from memory_pipeline.files import make_private, write_whole
from memory_pipeline.workflow.repository import Git, GitError, git, names_in

# Tools leave these behind, and a repository does not always ignore them.
_LITTER = b"__pycache__/\n*.py[co]\n.*_cache/\n.coverage\nnode_modules/\n.DS_Store\n"


class Worktree:
    def __init__(self, repository: Git, path: Path) -> None:
        self.path, self._repository = path, repository
        self._own = path.with_name(f".{path.name}")

    def exists(self) -> bool:
        """As the worktree that Poimen made, which git still knows."""
        with suppress(OSError):
            link = os.fsdecode((self.path / ".git").read_bytes()).removeprefix("gitdir:").strip()
            return (self.path / link).samefile(self._git_dir()) and (
                self._git_dir() / "HEAD"
            ).exists()
        return False

    def require_intact(self) -> None:
        if not self.exists():
            raise GitError(f"The worktree {self.path} was removed, or replaced by another.")

    def set_up_for(self) -> str | None:
        """The commit on which its setup last succeeded."""
        return self._setup()[0] if self.exists() and (self._own / "set-up").exists() else None

    def save(self, commit: str) -> str:
        """The tree of its files: those of `commit` as they are now, and new ones not ignored."""
        self.require_intact()
        self._git("read-tree", "--reset", commit)
        self._git("add", "--all")
        return self._git("write-tree").decode().strip()

    def check_out(self, commit: str, tree: str | None = None) -> None:
        """Put it at a commit, with the files of a tree. Ignored files stay."""
        with disk_faults():
            if not self.exists():
                self._create(commit)
            self.reset(tree or commit)
            self._git("clean", "-ffdq")
            self._git("update-ref", "--no-deref", "HEAD", commit)
            (self._git_dir() / "index.lock").unlink(missing_ok=True)
            shutil.copy2(self._own / "index", self._git_dir() / "index")
            self._git("read-tree", "--reset", commit, index=self._git_dir() / "index")

    def reset(self, tree: str) -> None:
        """Put the files of a tree back, and leave those that are new."""
        self._git("read-tree", "--reset", "-u", tree)

    def unlock(self) -> None:
        """For the one owner of a run: a git that was killed may have left its lock."""
        for lock in (self._own / "index.lock", self._git_dir() / "HEAD.lock"):
            lock.unlink(missing_ok=True)

    def copy_in(self, paths: Sequence[str]) -> None:
        with disk_faults():
            for path in paths:
                source, target = self._repository.top / path, self.path / path
                if not target.parent.resolve().is_relative_to(self.path.resolve()):
                    continue  # An agent has put a link in the way.
                _delete(target)
                target.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, target)

    def mark_set_up(self, commit: str) -> None:
        """What is untracked now came of the setup. It is no part of any change, and it stays."""
        made = self._untracked()
        self._write_exclusions(made)
        write_whole(self._own / "set-up", os.fsencode("\0".join([commit, *made])), durable=False)

    def scrub(self) -> None:
        """Delete what is in neither the commit nor the setup, since it could sway a verifier."""
        with disk_faults():
            made = set(map(PurePosixPath, self._setup()[1:]))
            holders = {parent for path in made for parent in path.parents}
            for path in map(PurePosixPath, self._untracked()):
                if path not in holders and made.isdisjoint([path, *path.parents]):
                    _delete(self.path / path)

    def remove(self) -> None:
        with disk_faults(), self._repository.listing_worktrees():
            git_dir = self._git_dir() if (self._own / "git-dir").exists() else None
            for path in filter(None, (self._own / "git-dir", self.path, git_dir, self._own)):
                _delete(path)

    def _create(self, commit: str) -> None:
        if self.path.is_dir() and set(os.listdir(self.path)) - {".git"}:
            # Git has forgotten it, but its files may be somebody's work.
            self.path.rename(self.path.with_name(f"{self.path.name}~{os.urandom(3).hex()}"))
        _delete(self.path)
        _delete(self._own)
        make_private(self.path.parent)
        with self._repository.listing_worktrees():
            options = ("--force", "--force", "--detach", "--no-checkout")
            git(self._repository.top, "worktree", "add", *options, str(self.path), commit)
        self._write_exclusions([])
        git_dir = git(self.path, "rev-parse", "--absolute-git-dir")[1].rstrip(b"\n")
        write_whole(self._own / "git-dir", git_dir, durable=False)

    def _write_exclusions(self, made: Sequence[str]) -> None:
        """This file takes the place of the user's own, so it repeats that."""
        named = self._repository.ask("config", "--path", "core.excludesFile", allowed=(0, 1))
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
        lines = [_LITTER]
        with suppress(OSError):
            lines.append((self._repository.top / (named or usual)).read_bytes())
        literal = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in made)
        lines += (os.fsencode(f"/{path}") for path in literal)
        write_whole(self._own / "exclude", b"\n".join(lines), durable=False)

    def _setup(self) -> list[str]:
        return names_in((self._own / "set-up").read_bytes())

    def _untracked(self) -> list[str]:
        return names_in(self._git("ls-files", "--others", "--directory", "-z"))

    def _git_dir(self) -> Path:
        return Path(os.fsdecode((self._own / "git-dir").read_bytes()))

    def _git(self, *arguments: str, index: Path | None = None) -> bytes:
        settings = [f"core.excludesFile={self._own / 'exclude'}", "core.sparseCheckout=false"]
        settings += ["core.splitIndex=false", "core.ignoreStat=false", "submodule.recurse=false"]
        env = {"GIT_DIR": str(self._git_dir()), "GIT_WORK_TREE": str(self.path)}
        env["GIT_INDEX_FILE"] = str(index or self._own / "index")
        options = (word for setting in settings for word in ("-c", setting))
        return git(self.path, *options, *arguments, env=env)[1]


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for folder, inner, _ in os.walk(path):  # Some tools make their folders read-only.
        for one in (Path(folder), *(Path(folder, name) for name in inner)):
            if not one.is_symlink() and not os.access(one, os.R_OK | os.W_OK | os.X_OK):
                one.chmod(0o700)
    shutil.rmtree(path)
