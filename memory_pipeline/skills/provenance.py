"""Tell a file that the user wrote from one that a clone, a pull or an agent brought.

A commit's author can be forged. The reflog cannot: it is written here, and is never fetched.
"""

import os
import subprocess
from collections.abc import Iterable
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct

from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.domain.access import EVERY_PROJECT, Caller
from memory_pipeline.domain.errors import InputError, StoreError, disk_faults
from memory_pipeline.system.files import write_atomically
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import stored_path

_AGENTS_COMMIT = "^Poimen-Run: "


class TokenAccess(Struct, frozen=True):
    """How far a token's agents may go: its project, and perhaps `global`. A stored format."""

    author: str
    reads_global: bool

    @classmethod
    def of(cls, caller: Caller) -> Self | None:
        """Return `None` for a caller who administers every project, and so needs no limit."""
        if caller.may("admin", EVERY_PROJECT):
            return None
        return cls(caller.name, caller.may("read", GLOBAL))


def narrowest(reaches: Iterable[TokenAccess | None]) -> TokenAccess | None:
    return min(filter(None, reaches), key=lambda reach: reach.reads_global, default=None)


class TokenMarks:
    def __init__(self, home: Path, project: str, kind: Literal["skills", "runs"]) -> None:
        self._folder = home / "server" / "from-tokens" / stored_path(project) / kind

    def get(self, name: str) -> TokenAccess | None:
        with disk_faults():
            try:
                return msgspec.json.decode(self._file(name).read_bytes(), type=TokenAccess)
            except FileNotFoundError:
                return None
            except msgspec.DecodeError as error:
                raise StoreError(f"{self._file(name)} is damaged. Restore it.") from error

    def add(self, name: str, reach: TokenAccess) -> None:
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


def is_foreign(file: Path) -> bool:
    """Whether somebody else has had a hand in a file, or in the one that it links to.

    An edit by the user does not change that, since it may leave their lines as they were.
    """
    named = file.absolute()
    links = (part.parent.resolve() / part.name for part in named.parents if part.is_symlink())
    places = {named.parent.resolve() / named.name, Path(os.path.realpath(named)), *links}
    return any(map(_has_foreign_commit, places))


def _has_foreign_commit(file: Path) -> bool:
    if not (repository := enclosing_repository(file.parent)):
        return False
    top, path = repository.top, f":(icase,literal){file.relative_to(repository.top)}"
    # These are the lines of the reflogs. Each is of a commit, and says how a branch came to it.
    moves = [line.split(" ", 1) for line in _git(top, "log", "-g", "--all", "--format=%H %gs")]
    made_here = {move[0] for move in moves if move[-1].startswith("commit")}
    has_fetched = (
        any(move[-1].startswith(("clone", "pull", "fetch")) for move in moves)
        or (repository.git_dir / "FETCH_HEAD").exists()
        or bool(_git(top, "remote"))
    )
    only = [] if has_fetched else [f"--grep={_AGENTS_COMMIT}"]
    commits = _git(top, "rev-list", "--ignore-missing", *only, "HEAD", "--remotes", "--", path)
    if not (brought := set(commits) - made_here):
        return False
    # A rebase or a squash gives the user's own change another commit, and the same content.
    own = _versions(top, made_here, path) if made_here else {}
    theirs = _versions(top, brought, path)
    return not (theirs.keys() == brought and {*theirs.values()} <= {*own.values()})


def _versions(top: Path, commits: set[str], path: str) -> dict[str, str]:
    """Return the content that each commit gave a file, for those that changed it."""
    options = ("--stdin", "--root", "-r", "--no-abbrev", "--no-renames")
    lines = _git(top, "diff-tree", *options, "--", path, stdin="".join(f"{c}\n" for c in commits))
    changes = (pair for pair in pairwise(lines) if pair[0] in commits and pair[1].startswith(":"))
    return {commit: " ".join(change.split()[1:4:2]) for commit, change in changes}


def _git(top: Path, *arguments: str, stdin: str = "") -> list[str]:
    env = {name: value for name, value in os.environ.items() if not _steers_git(name)}
    command = ["git", "-c", "log.showSignature=false", "-C", str(top), *arguments]
    try:
        done = subprocess.run(
            command, env=env, input=stdin.encode(), capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        said = os.fsdecode(getattr(error, "stderr", b"")).strip() or error
        raise InputError(f"Cannot read the history of {top}: {said}") from error
    return os.fsdecode(done.stdout).split("\n")[:-1]


def _steers_git(variable: str) -> bool:
    return variable in ("GIT_DIR", "GIT_WORK_TREE") or variable.endswith("_PATHSPECS")
