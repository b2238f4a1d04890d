"""A worktree, whose files can be saved as a tree and put back.

It has an index of Poimen's own, beside it. So nothing that an agent tells git, by committing,
staging or switching branches, changes what is saved.
"""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from memory_pipeline.agents.sandbox.private_home import PrivateHome
from memory_pipeline.agents.sandbox.sandbox import Sandbox
from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.memory.capture.working_folders import filter_options
from memory_pipeline.system.files import make_private_folder, write_atomically
from memory_pipeline.workflow.git.repository import Git, GitError, git, names_in

# Tools leave these behind, and a repository does not always ignore them.
_LITTER = b"__pycache__/\n*.py[co]\n.*_cache/\n.coverage\nnode_modules/\n.venv/\n.DS_Store\n"
_CHANGE = re.compile(rb":(\d+) (\d+) (\w+) \w+ \w\0([^\0]*)\0")
_SUBMODULE = b"160000"
_IGNORED = "/"
"""Marks what the setup made and git ignores. Git lists a folder as such if all in it is."""


class Worktree:
    def __init__(
        self,
        repository: Git,
        path: Path,
        copies: Sequence[str] = (),
        sandbox: Callable[[], Sandbox] = Sandbox,
    ) -> None:
        """`copies` are untracked paths of the user's checkout, which it gets and never saves."""
        self.path, self._repository, self._copies = path, repository, copies
        self._own, self._sandbox = path.with_name(f".{path.name}"), sandbox

    def exists(self) -> bool:
        """As the worktree that Poimen made, which git still knows."""
        with suppress(OSError):
            link = os.fsdecode((self.path / ".git").read_bytes()).removeprefix("gitdir:").strip()
            git_dir = self._git_dir()
            return (self.path / link).samefile(git_dir) and (git_dir / "HEAD").exists()
        return False

    def require_intact(self) -> None:
        if not self.exists():
            raise GitError(f"The worktree {self.path} was removed, or replaced by another.")

    def set_up_for(self) -> str | None:
        """The commit on which its setup last succeeded."""
        return next(iter(self._setup()), None) if self.exists() else None

    def has_run_confined(self) -> bool:
        return PrivateHome(self.path).is_used()

    def submodules_folder(self) -> Path:
        """Return the folder in which git keeps this worktree's submodules."""
        with disk_faults():
            return make_private_folder(self._git_dir() / "modules")

    def copy_hard_links(self) -> None:
        """Give each file its own bytes. uv and pnpm link theirs to the user's cache."""
        with disk_faults():
            for folder, _, names in os.walk(self.path):
                for path in (Path(folder, name) for name in names):
                    if (status := path.lstat()).st_nlink > 1 and stat.S_ISREG(status.st_mode):
                        os.replace(shutil.copy2(path, self._own / "copy"), path)

    def save(self, commit: str) -> str:
        """The tree of its files: those of `commit` as they are now, and those that are new."""
        self.require_intact()
        self._git("read-tree", "--reset", commit)
        # To add a submodule, git would run in it, under settings that an agent may have written.
        submodules = self._submodules()
        self._git("add", "--update", "--", *(f":(exclude,literal){path}" for path in submodules))
        self._stage(submodules, "--remove")
        self._stage(self._new_files(commit), "--add", "--replace")
        if entries := b"".join(self._untouched(commit)):
            self._git("update-index", "-z", "--index-info", stdin=entries)
        return self._git("write-tree").decode().strip()

    def unsaved_submodules(self, base: str) -> list[str]:
        """Those with work that no commit of this repository can carry. Ask after `check_out`."""
        if not (self.path / ".gitmodules").exists():
            return []
        moved = (os.fsdecode(path) for _, new, _, path in self._changes(base) if new == _SUBMODULE)
        ask = ("branch", "--remotes", "--contains", "HEAD")
        sandbox = self._sandbox()
        local = [
            path
            for path in moved
            if not git(self.path, "-C", path, *ask, allowed=(0, 128, 129), sandbox=sandbox)[1]
        ]
        return self._not_ours([*self._dirty_submodules(), *local])

    def check_out(self, commit: str, tree: str | None = None) -> None:
        """Put it at a commit, with the files of a tree. Ignored files stay."""
        with disk_faults():
            if not self.exists():
                self._create(commit)
            self.reset(tree or commit)
            for path in self._not_ours(self._others("--exclude-standard")):
                _delete(self.path / path)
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

    def copy_in(self) -> None:
        for path in self._copies:
            source, target = self._repository.top / path, self.path / path
            try:
                if not target.parent.resolve().is_relative_to(self.path.resolve()):
                    raise GitError(f"A link is in the way of the copy {path}.")
                _delete(target)
                target.parent.mkdir(parents=True, exist_ok=True)
                if source.is_dir():
                    shutil.copytree(source, target, symlinks=True)
                else:
                    shutil.copy(source, target)
            except OSError as error:
                raise GitError(f"Cannot copy {source}: {error.strerror or error}.") from error

    def mark_set_up(self, commit: str) -> None:
        """What is untracked now came of the setup. It is no part of any change, and it stays.

        It is noted file by file, so that an agent's own beside them are saved. Only what git
        ignores, and a Python environment, is taken as a whole.
        """
        files = self._others("--exclude-standard")
        whole = tuple(
            one.removesuffix("pyvenv.cfg") for one in files if one.endswith("/pyvenv.cfg")
        )
        made = [*whole, *(one for one in files if not one.startswith(whole))]
        ignored = self._others("--exclude-standard", "--ignored", "--directory")
        made += (_IGNORED + one for one in ignored)
        made += self._dirty_submodules() if (self.path / ".gitmodules").exists() else []
        write_atomically(
            self._own / "set-up", os.fsencode("\0".join([commit, *made])), durable=False
        )
        PrivateHome(self.path).mark_set_up()

    def scrub(self) -> None:
        """Delete what is in neither the commit nor the setup, since it could sway a verifier."""
        kept = {
            PurePosixPath(one.removeprefix(_IGNORED)) for one in (*self._setup()[1:], *self._copies)
        }
        holders = {parent for path in kept for parent in path.parents}
        with disk_faults():
            for leftover in PrivateHome(self.path).leftovers():
                _delete(leftover)
            paths = list(map(PurePosixPath, self._others("--directory")))
            for path in paths:
                if path in holders and not (self.path / path).is_symlink():
                    paths += (path / name for name in os.listdir(self.path / path))
                elif kept.isdisjoint([path, *path.parents]):
                    _delete(self.path / path)

    def set_aside(self) -> Path:
        """Move its files out of the way, for good, since they may be somebody's work."""
        with disk_faults():
            return self.path.rename(self.path.with_name(f"{self.path.name}~{os.urandom(3).hex()}"))

    def remove(self) -> None:
        with disk_faults(), self._repository.listing_worktrees():
            git_dir = self._git_dir() if (self._own / "git-dir").exists() else None
            for path in filter(None, (self._own / "git-dir", self.path, git_dir, self._own)):
                _delete(path)

    def _create(self, commit: str) -> None:
        if self.path.is_dir() and set(os.listdir(self.path)) - {".git"}:
            self.set_aside()
        _delete(self.path)
        _delete(self._own)
        make_private_folder(self.path.parent)
        with self._repository.listing_worktrees():
            options = ("--force", "--force", "--detach", "--no-checkout")
            git(self._repository.top, "worktree", "add", *options, str(self.path), commit)
        # This file takes the place of the user's own, so it repeats that.
        write_atomically(
            self._own / "exclude", _LITTER + self._repository.exclusions(), durable=False
        )
        git_dir = git(self.path, "rev-parse", "--absolute-git-dir")[1].rstrip(b"\n")
        write_atomically(self._own / "git-dir", git_dir, durable=False)

    def _new_files(self, commit: str) -> list[str]:
        """Those in a nested repository too, which git looks into once it has an entry there."""
        stand_ins: list[str] = []
        while True:
            files = self._not_ours(self._others("--exclude-standard"))
            if not (nested := [one for one in files if one.endswith("/")]):
                self._stage(stand_ins, "--force-remove")
                return files
            stand_ins += (f"{folder}.poimen" for folder in nested)
            entries = (os.fsencode(f"160000 {commit}\t{path}\0") for path in stand_ins)
            self._git("update-index", "-z", "--index-info", stdin=b"".join(entries))

    def _untouched(self, commit: str) -> Iterator[bytes]:
        """The old entries of files that differ only because git would now mend their line ends."""
        for old, new, blob, path in self._changes(commit):
            if old == new and new.startswith(b"100"):
                content = (self.path / os.fsdecode(path)).read_bytes()
                digest = hashlib.sha1 if len(blob) == 40 else hashlib.sha256
                if digest(b"blob %d\0%b" % (len(content), content)).hexdigest().encode() == blob:
                    yield b"%b %b\t%b\0" % (old, blob, path)

    def _changes(self, commit: str) -> list[tuple[bytes, bytes, bytes, bytes]]:
        """From a commit to the index: each path after its two modes and its old object."""
        return _CHANGE.findall(self._git("diff-index", "--cached", "--no-renames", "-z", commit))

    def _submodules(self) -> list[str]:
        entries = self._git("ls-files", "--stage", "-z").split(b"\0")
        links = (entry for entry in entries if entry.startswith(_SUBMODULE))
        return [os.fsdecode(entry.partition(b"\t")[2]) for entry in links]

    def _dirty_submodules(self) -> list[str]:
        if not (paths := [f":(literal){path}" for path in self._submodules()]):
            return []
        sandbox = self._sandbox().widened(reads=[self._own / "index", self._own / "exclude"])
        ask = ("diff-files", "--ignore-submodules=none", "-z", "--", *paths)
        changes = _CHANGE.findall(self._git(*ask, sandbox=sandbox))
        return [os.fsdecode(path) for old, _, _, path in changes if old == _SUBMODULE]

    def _not_ours(self, paths: Iterable[str]) -> list[str]:
        """Without the copies and the setup's files."""
        made = (one for one in self._setup()[1:] if not one.startswith(_IGNORED))
        ours = set(map(PurePosixPath, [*self._copies, *made]))
        lineages = ((one, PurePosixPath(one, "_").parents) for one in paths)
        return [one for one, lineage in lineages if ours.isdisjoint(lineage)]

    def _setup(self) -> list[str]:
        with suppress(FileNotFoundError):
            return names_in((self._own / "set-up").read_bytes())
        return []

    def _others(self, *options: str) -> list[str]:
        return names_in(self._git("ls-files", "--others", "-z", *options))

    def _stage(self, paths: Sequence[str], *options: str) -> None:
        if paths:
            self._git(
                "update-index", *options, "-z", "--stdin", stdin=os.fsencode("\0".join(paths))
            )

    def _git_dir(self) -> Path:
        return Path(os.fsdecode((self._own / "git-dir").read_bytes()))

    @cached_property
    def _filters(self) -> list[str]:
        return filter_options(self.path)

    def _git(
        self,
        *arguments: str,
        index: Path | None = None,
        stdin: bytes = b"",
        sandbox: Sandbox | None = None,
    ) -> bytes:
        settings = [f"core.excludesFile={self._own / 'exclude'}", "core.sparseCheckout=false"]
        settings += ["core.splitIndex=false", "core.ignoreStat=false", "submodule.recurse=false"]
        env = {"GIT_DIR": str(self._git_dir()), "GIT_WORK_TREE": str(self.path)}
        env["GIT_INDEX_FILE"] = str(index or self._own / "index")
        options = (word for setting in settings for word in ("-c", setting))
        words = (*options, *self._filters, *arguments)
        return git(self.path, *words, env=env, stdin=stdin, sandbox=sandbox)[1]


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for folder, inner, _ in os.walk(path):  # Some tools make their folders read-only.
        for one in (Path(folder), *(Path(folder, name) for name in inner)):
            if not one.is_symlink() and not os.access(one, os.R_OK | os.W_OK | os.X_OK):
                one.chmod(0o700)
    shutil.rmtree(path)
