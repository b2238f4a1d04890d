"""The facts by which a clone is known again."""

import os
from contextlib import suppress
from pathlib import Path

from memory_pipeline.config.projects.model import Checkout
from memory_pipeline.system.git import Repository

_WRITTEN_ONCE = ("description", "hooks", "info")
"""Git makes these with a repository, and does not touch them again."""
_MAIN_BRANCHES = ("refs/heads/main", "refs/heads/master")


def describe(repository: Repository) -> Checkout:
    tips = repository.query("for-each-ref", "--format=%(objectname)", *_MAIN_BRANCHES)
    tips = tips or repository.query("rev-parse", "--verify", "--quiet", "HEAD") or ""
    return Checkout(
        top=str(repository.main_folder()),
        git_dir=str(repository.git_dir),
        birth=birth_of(repository),
        stamp=stamp_of(repository),
        address=address_of(repository),
        tip=tips.partition("\n")[0],
    )


def address_of(repository: Repository) -> str:
    return repository.source().origin().lower()


def birth_of(repository: Repository) -> str:
    """Return a mark that a move keeps, and that no copy or later clone at the same path has."""
    status = _creation(repository)
    return f"{status.st_ino}:{status.st_mtime_ns}" if status else str(repository.git_dir)


def created_at(repository: Repository) -> float:
    status = _creation(repository)
    return status.st_mtime if status else 0.0


def stamp_of(repository: Repository) -> str:
    times = []
    for name in ("config", "refs/heads"):
        with suppress(OSError):
            times.append(str(os.stat(repository.git_dir / name).st_mtime_ns))
    return ":".join(times)


def on_disk(checkout: Checkout) -> Repository | None:
    """Return a clone that was seen, if it is still where it was."""
    repository = Repository(Path(checkout["top"]), Path(checkout["git_dir"]))
    is_there = repository.git_dir.is_dir() and birth_of(repository) == checkout["birth"]
    return repository if is_there else None


def _creation(repository: Repository) -> os.stat_result | None:
    for name in _WRITTEN_ONCE:
        with suppress(OSError):
            return os.stat(repository.git_dir / name)
    return None
