"""The git history of the files being learned: the version of each, and which were deleted."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.config.projects.checkouts import birth_of
from memory_pipeline.domain.file_versions import COMMIT_DIGITS, History, Version, file_id
from memory_pipeline.domain.records import record_id
from memory_pipeline.sources.file_types import ALL_SUFFIXES, NOTE_SUFFIXES
from memory_pipeline.sources.locations import SourceLocation, is_within, path_and_parents
from memory_pipeline.system.git import Repository, enclosing_repository
from memory_pipeline.system.text import clean

_RECENT_COMMITS = 20_000
_LOG = ("log", "--no-show-signature", "--no-color")
_COMMIT_MARK = "/"
"""Marks a commit's line in git's output. No path there starts with it."""


def read_histories(
    scopes: Iterable[SourceLocation], files: Sequence[SourceLocation]
) -> list[History]:
    """Return the git history of `files` in each checkout that contains a path in `scopes`."""
    checkouts: defaultdict[Repository, list[SourceLocation]] = defaultdict(list)
    for scope in scopes:
        if scope.is_on_disk and (repository := enclosing_repository(scope.path)):
            checkouts[repository].append(scope)
    histories = (_history(repository, inner, files) for repository, inner in checkouts.items())
    return list(filter(None, histories))


def last_written(path: Path) -> int:
    """Return a file's mtime in nanoseconds, or its nearest folder's if the file is gone."""
    for candidate in (path, *path.parents):
        with suppress(OSError):
            return os.lstat(candidate).st_mtime_ns
    return 0


def _history(
    repository: Repository, scopes: list[SourceLocation], files: Sequence[SourceLocation]
) -> History | None:
    """Return one checkout's history, or `None` if git cannot read it."""
    top = repository.top
    key = scopes[0].key.rsplit("/", len(scopes[0].path.relative_to(top).parts))[0]
    folder = os.path.relpath(os.path.commonpath([scope.path for scope in scopes]), top)
    if (changed := _changed_paths(repository, folder)) is None:
        return None
    scope_keys = {scope.key for scope in scopes}

    def id_of(path: str) -> str:
        return file_id(f"{key}/{clean(path)}")

    committed = {
        path: version
        for path, version in _committed_versions(repository, folder, "HEAD").items()
        if not scope_keys.isdisjoint(path_and_parents(f"{key}/{clean(path)}"))
    }
    inside = (file for file in files if is_within(file.key, key) and file.path.is_relative_to(top))
    present = {str(file.path.relative_to(top)) for file in inside}
    versions = {}
    for path in present | {path for path in committed if path.lower().endswith(ALL_SUFFIXES)}:
        edited = last_written(top / path) if path in changed or path not in committed else 0
        versions[id_of(path)] = replace(committed.get(path) or Version(), edited=edited)
    notes = (path for path in committed.keys() - present if path.lower().endswith(NOTE_SUFFIXES))
    elsewhere = _committed_versions(repository, folder, "--branches", "--not", "HEAD")
    return replace(
        _checkout_history(repository, key, folder),
        versions=versions,
        deleted=[id_of(path) for path in notes if not os.path.lexists(top / path)],
        on_other_branches={id_of(path): version.time for path, version in elsewhere.items()},
    )


def _checkout_history(repository: Repository, key: str, folder: str) -> History:
    """Return a checkout's commits and identity, without the versions of its files."""
    is_main = repository.top == repository.main_folder()
    name = f"{birth_of(repository)} {'' if is_main else repository.top.name}"
    head = repository.query("cat-file", "commit", "HEAD") or ""
    parents = re.findall(rf"(?m)^parent (\w{{{COMMIT_DIGITS}}})", head)  # Works if shallow.
    recent = _commits(repository, f"-{_RECENT_COMMITS}", "HEAD", "--")
    mainline = _mainline(repository)
    return History(
        key=key,
        checkout=record_id(clean(name)),
        head_time=int(repository.query(*_LOG, "-1", "--format=%ct") or 0),
        is_shallow=_is_shallow(repository),
        first_commit=repository.first_commit(),
        commits=recent.union(parents, _commits(repository, "--full-history", "HEAD", "--", folder)),
        unmerged=_commits(repository, "HEAD", "--not", *mainline, "--")
        if mainline
        else frozenset(),
        undone=_commits(repository, f"-{_RECENT_COMMITS}", "--reflog", "--not", "--all"),
    )


def _mainline(repository: Repository) -> list[str]:
    """Return the tip commits of the remotes' main branches, or else of the local one."""
    for pattern in ("refs/remotes/*/{}", "refs/heads/{}"):
        names = (pattern.format(name) for name in ("HEAD", "main", "master"))
        if tips := repository.query("for-each-ref", "--format=%(objectname)", *names):
            return tips.split()
    return []


def _commits(repository: Repository, *arguments: str) -> frozenset[str]:
    commits = (repository.query("rev-list", *arguments) or "").split()
    return frozenset(commit[:COMMIT_DIGITS] for commit in commits)


def _is_shallow(repository: Repository) -> bool:
    return os.path.exists(repository.git_dir / "shallow")


def _changed_paths(repository: Repository, folder: str) -> set[str] | None:
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules")
    status = repository.query("status", *options, "--", folder)
    return None if status is None else {line[3:] for line in status.split("\0")}


def _committed_versions(repository: Repository, folder: str, *revisions: str) -> dict[str, Version]:
    versions: dict[str, Version] = {}
    is_shallow = _is_shallow(repository)
    for commit, time, has_parents, path in _file_changes(repository, folder, revisions):
        is_cut = is_shallow and not has_parents
        later = versions.get(path) or Version(commit=commit, is_shallow=is_cut)
        versions[path] = replace(later, time=max(time, later.time), changes=later.changes + 1)
    return versions


def _file_changes(
    repository: Repository, folder: str, revisions: Sequence[str]
) -> Iterator[tuple[str, int, bool, str]]:
    """Yield (commit, time, has parents, path) for each file change, latest first.

    A merge commit yields only the files that differ from all of its parents.
    """
    listing = ("-z", "-c", "--root", "--name-only", "--no-renames", "--no-follow", "--no-relative")
    order = ("--full-history", "--topo-order", f"--format={_COMMIT_MARK}%H %ct %P")
    log = repository.query(*_LOG, *listing, *order, *revisions, "--", folder) or ""
    for field in log.split("\0"):
        if (name := field.removeprefix("\n")).startswith(_COMMIT_MARK):
            commit, time, *parents = name.removeprefix(_COMMIT_MARK).split()
        elif name:
            yield commit[:COMMIT_DIGITS], int(time), bool(parents), name
