"""Where a command ran: its checkout, and the part of it that the command is about."""

import os
import re
import shlex
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import clean, stored_path

# These look for no code in the folder that they start in, and do look there for the file.
_SELF_CONTAINED = re.compile(r"\W?(/\S*/)?git-(lfs|crypt)\W")


def is_run_worktree(folder: Path) -> bool:
    return os.path.exists(folder.parent / f".{folder.name}" / "git-dir")


def filter_options(worktree: Path) -> list[str]:
    """Return options for git that start the user's filters in the user's own checkout.

    In the worktree, one such as `python -m nbstripout` would run a file of the agent's.
    """
    if not (is_run_worktree(worktree) and (repository := enclosing_repository(worktree))):
        return []
    names = r"^filter\..*\.(clean|smudge|process)$"
    command = ["git", f"--git-dir={repository.git_dir}", "config", "--null", "--get-regexp", names]
    printed = os.fsdecode(subprocess.run(command, capture_output=True).stdout)
    filters = dict(entry.partition("\n")[::2] for entry in printed.split("\0"))
    main = repository.main_folder()
    start = shlex.quote(str(repository.git_dir if main == worktree else main))
    moved = (
        f"{name}=cd {start} && {line}"
        for name, line in filters.items()
        if line and not _SELF_CONTAINED.match(line)
    )
    return [word for setting in moved for word in ("-c", setting)]


_PROJECT_FILES = ("package.json", "pyproject.toml", "Cargo.toml", "go.mod", "pom.xml", "Gemfile")


class RunLocation(NamedTuple):
    top: Path
    is_git: bool
    part: Path


def working_folder(cwd: str | os.PathLike[str] | None) -> Path:
    try:
        folder = Path(cwd or ".").expanduser().resolve()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot tell where the command ran: {error}.") from error
    if not folder.is_dir():
        raise InputError(f"The command cannot have run in {folder}: there is no such folder.")
    return folder


def folder_after_cd(folder: Path, moves: Sequence[str]) -> Path:
    start = folder
    for move in moves:
        target = folder / os.path.expanduser(stored_path(move))
        # A transcript may name folders that are gone, and then its word is all that there is.
        is_there = os.path.isdir(target) or not os.path.isdir(folder)
        folder = Path(os.path.realpath(target)) if is_there else folder
    if moves and is_run_worktree(start):
        # A confined agent must not have another checkout read, nor git run in one that it made.
        repository = enclosing_repository(folder)
        return folder if repository and repository.top == start else start
    return folder


def locate_run(cwd: Path, moves: Sequence[str], watched: Collection[str]) -> RunLocation:
    """`moves` are the arguments of the line's `cd`s, and `watched` the checkouts with failures."""
    folder = folder_after_cd(cwd, moves)
    repository = enclosing_repository(folder)
    top = repository.top if repository else _loose_top(folder, cwd, watched)
    inner = [one for one in (folder, *folder.parents) if one != top and one.is_relative_to(top)]
    # `npm test` in another package, or `pytest` in a folder of some tests, runs other tests.
    is_among_tests = any(one.name in ("test", "tests", "spec") for one in inner[1:])
    part = folder if is_among_tests else next(filter(_is_project, inner), top)
    return RunLocation(top, bool(repository), part)


def checkout_of(cwd: Path, moves: Sequence[str] = ()) -> str:
    return clean(str(locate_run(cwd, moves, ()).top))


def _loose_top(folder: Path, cwd: Path, watched: Collection[str]) -> Path:
    """Outside git: the folder of an open failure, else the nearest project, else where we stand."""
    around = [one for one in (folder, *folder.parents) if one != Path.home()]
    start = cwd if cwd in around and len(cwd.parts) > 2 else folder
    return next((one for one in around if clean(str(one)) in watched or _is_project(one)), start)


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _PROJECT_FILES)
