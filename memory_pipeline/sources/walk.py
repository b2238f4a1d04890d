"""Find the notes in a folder."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.sources.content import read_text
from memory_pipeline.sources.kinds import CODE_SUFFIXES, NOTE_SUFFIXES, YAML_SUFFIXES
from memory_pipeline.sources.places import Place, locate
from memory_pipeline.sources.readers import UnreadableError
from memory_pipeline.sources.readers.registries import is_registry
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.patterns import ignore_spec

_Ignores = tuple[tuple[Path, GitIgnoreSpec], ...]


@dataclass
class Walk:
    """What a search of one file or folder found."""

    files: list[Place] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    scopes: list[Place] = field(default_factory=list)
    """The root and the repositories below it. A note once known in these and not found is gone."""
    skipped: list[tuple[Place, str]] = field(default_factory=list)
    other_yaml: list[Place] = field(default_factory=list)


def walk(
    root: Place, registry: ProjectRegistry, takes_code: Callable[[Place], bool] = lambda _: False
) -> Walk:
    """A file that is named is taken, whatever its name.

    A folder gives its notes and registries, sorted, and source files where `takes_code` says so.
    """
    found = Walk(scopes=[root])
    if root.is_stdin or not os.path.isdir(root.path):
        found.files.append(root)
        return found
    folders = [(root, _inherited_ignores(root.path))]
    while folders:
        folder, ignores = folders.pop()
        try:
            names = sorted(os.listdir(folder.path))
        except OSError as error:
            found.skipped.append((folder, f"cannot be read: {error.strerror}"))
            continue
        found.folders.add(folder.shown)
        if ".git" in names and folder is not root:
            folder, ignores = locate(folder.path, registry), _inherited_ignores(folder.path)
            found.scopes.append(folder)
        ignores = _with_file(ignores, folder.path, folder.path / ".gitignore")
        subfolders = []
        suffixes = (*NOTE_SUFFIXES, *(CODE_SUFFIXES if takes_code(folder) else ()))
        for place in map(folder.child, names):
            path = place.path
            is_folder = os.path.isdir(path)
            if (
                _is_clutter(path, is_folder)
                or path == registry.home
                or _is_ignored(path, is_folder, ignores)
            ):
                continue
            if problem := _link_problem(path, root.path, suffixes):
                found.skipped.append((place, problem))
            elif is_folder:
                subfolders.append((place, ignores))
            elif path.name.lower().endswith(suffixes) or _is_registry(place, root.path):
                found.files.append(place)
            elif path.name.lower().endswith(YAML_SUFFIXES):
                found.other_yaml.append(place)
        folders += reversed(subfolders)
    return found


def _is_clutter(path: Path, is_folder: bool) -> bool:
    """Hidden files and installed packages, which are nobody's notes."""
    if path.name.startswith("."):
        return True
    return is_folder and (path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg"))


def _is_registry(place: Place, root: Path) -> bool:
    name = place.path.name.lower()
    if not name.endswith(YAML_SUFFIXES) or not place.path.resolve().is_relative_to(root):
        return False
    try:
        return is_registry(read_text(place).text)
    except UnreadableError as error:
        return isinstance(error.__cause__, OSError)  # What could not be looked at is not gone.


def _link_problem(path: Path, root: Path, suffixes: tuple[str, ...]) -> str | None:
    """Links stay inside the folder, or a cloned repository could have any file learned."""
    if not os.path.islink(path):
        return None
    if not os.path.exists(path):
        return "is a symbolic link that is broken or loops"
    target = path.resolve()
    if target in path.parents:
        return "is a symbolic link that loops"
    if target.is_dir():
        return "is a symbolic link to a folder; name it to learn it"
    if not target.is_relative_to(root) and path.name.lower().endswith(suffixes):
        return "is a symbolic link that leaves the folder; name it to learn it"
    return None


def _inherited_ignores(folder: Path) -> _Ignores:
    """The rules above a folder in its repository, unless they ignore the folder that was named."""
    repository = enclosing_repository(folder)
    if repository is None:
        return ()
    ignores = _with_file((), repository.top, repository.git_dir / "info" / "exclude")
    for parent in reversed(folder.parents):
        if parent.is_relative_to(repository.top):
            ignores = _with_file(ignores, parent, parent / ".gitignore")
    return () if folder != repository.top and _is_ignored(folder, True, ignores) else ignores


def _with_file(ignores: _Ignores, base: Path, file: Path) -> _Ignores:
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return ignores
    lines = os.fsdecode(file.read_bytes().removeprefix(b"\xef\xbb\xbf")).splitlines()
    return (*ignores, (base, ignore_spec(filter(_is_pattern, lines))))


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot read, where pathspec raises."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _is_ignored(path: Path, is_folder: bool, ignores: _Ignores) -> bool:
    """The nearest file with an opinion decides, as in git."""
    for base, spec in reversed(ignores):
        ignored = spec.check_file(f"{path.relative_to(base)}{'/' if is_folder else ''}").include
        if ignored is not None:
            return ignored
    return False
