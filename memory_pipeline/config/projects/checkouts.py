"""The facts by which a clone is known again."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from memory_pipeline.system.git import Repository


class KnownCheckout(TypedDict):
    """One clone, as it was last seen."""

    top: str
    git_dir: str
    birth: str
    """Tells this clone from every other, also after a move."""
    stamp: str
    """Differs once its remotes or its branches have changed."""
    address: str
    """`host/path` of its origin in lower case. A local clone has that of its source."""
    tip: str
    """The latest commit of its main branch."""


class KnownRepository(TypedDict):
    project: str
    name: str
    """What the sources of its files start with."""
    key: str
    """What the keys of its files start with."""
    addresses: list[str]
    """Each `host/path` that it has had, in lower case."""
    short_names: list[str]
    """Each name that it has had, without the owner."""
    checkouts: list[KnownCheckout]
    is_settled: NotRequired[bool]
    """Whether a person or a team's server has confirmed its project."""


class Split(TypedDict):
    """A checkout that belongs to `project`, and whose name had once led it to `source`."""

    source: str
    project: str
    top: str
    is_copied: bool


class RegistryState(TypedDict):
    version: int
    since: float
    """When the first repository was met. Until then, a repository's name alone was its project."""
    earlier_projects: list[str]
    """The projects that were stored by then."""
    known: list[KnownRepository]
    splits: list[Split]


_WRITTEN_ONCE = ("description", "hooks", "info")
"""Git makes these with a repository, and does not touch them again."""
_MAIN_BRANCHES = ("refs/heads/main", "refs/heads/master")


def describe(repository: Repository) -> KnownCheckout:
    tips = repository.query("for-each-ref", "--format=%(objectname)", *_MAIN_BRANCHES)
    tips = tips or repository.query("rev-parse", "--verify", "--quiet", "HEAD") or ""
    return KnownCheckout(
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


def on_disk(checkout: KnownCheckout) -> Repository | None:
    """Return a clone that was seen, if it is still where it was."""
    repository = Repository(Path(checkout["top"]), Path(checkout["git_dir"]))
    is_there = repository.git_dir.is_dir() and birth_of(repository) == checkout["birth"]
    return repository if is_there else None


def _creation(repository: Repository) -> os.stat_result | None:
    for name in _WRITTEN_ONCE:
        with suppress(OSError):
            return os.stat(repository.git_dir / name)
    return None
