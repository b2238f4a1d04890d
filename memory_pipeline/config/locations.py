"""Where data lives, and which project is meant."""

import os
import pwd
from hashlib import sha256
from pathlib import Path

from memory_pipeline.config.home import default_home
from memory_pipeline.config.projects.names import GLOBAL, parse_project
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.access import EVERY_PROJECT, Caller
from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.text import clean


def find_home(given: str | os.PathLike[str] | None = None) -> Path:
    chosen = given or default_home()
    if not isinstance(chosen, str | os.PathLike):
        raise InputError(f"Poimen's home is a path, not {type(chosen).__name__}.")
    home = Path(os.path.realpath(os.path.expanduser(chosen)))
    if os.path.isfile(home):
        raise InputError(f"Poimen's home must be a folder, but {home} is a file.")
    return home


def find_project(
    given: str | None = None,
    folder: Path | None = None,
    *,
    home: Path | None = None,
    for_reading: bool = False,
) -> str:
    """Return the named project, else that of the folder's run or repository, else `global`."""
    if (name := named_project(given)) is not None:
        return name
    if not (here := folder or working_directory()):
        return GLOBAL
    registry = ProjectRegistry(home := home or find_home(), for_reading=for_reading)
    return _project_of_run(here, home) or registry.project_of(here)


def _project_of_run(folder: Path, home: Path) -> str | None:
    """Return the project of the run whose worktree holds a folder. It may have been named."""
    worktrees = home / "worktrees"
    return clean(folder.relative_to(worktrees).parts[0]) if worktrees in folder.parents else None


def named_project(given: str | None) -> str | None:
    name = given if given is not None else os.environ.get("POIMEN_PROJECT") or None
    return None if name is None else parse_project(name)


def working_directory() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:  # It was deleted.
        return None


def project_root() -> Path:
    """The folder of `prefect.yaml`: package data in a wheel, and otherwise the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_project" if (package / "_project").is_dir() else package.parent


def known_projects(home: Path) -> list[str]:
    return sorted({clean(folder.parent.name) for folder in stream_folders(home, "log/*/*")})


def stream_folders(top: Path, pattern: str) -> set[Path]:
    """One whose events are all gone still counts, so that its loss is reported."""
    files = (top.glob(f"{pattern}/{name}") for name in ("*.jsonl", "acknowledged"))
    return {file.parent for some in files for file in some}


def all_projects(home: Path) -> list[str]:
    """With those that have had runs, and have nothing in memory."""
    return sorted(clean(folder.name) for folder in home.glob("log/*") if folder.is_dir())


def hook_log(home: Path) -> Path:
    return home / "hook.log"


def server_url(home: Path) -> str:
    return load_settings(home).url


def cache_folder(home: Path, url: str) -> Path:
    """What a client keeps for one server. Apart, so that nothing is ever sent to another."""
    return home / "team" / sha256(url.rstrip("/").encode(errors="replace")).hexdigest()[:12]


def cache_folders(home: Path) -> list[Path]:
    """Each is laid out as a home."""
    return sorted(home.glob(f"team/{'[0-9a-f]' * 12}"))


def is_cache(folder: Path) -> bool:
    return folder in cache_folders(folder.parent.parent)


def hook_folder(home: Path) -> Path:
    """Where the spool and the hooks' indexes are: in the home, or in a client's cache."""
    return cache_folder(home, url) if (url := server_url(home)) else home


def home_owner() -> Caller:
    """Whoever can open the home's files."""
    try:
        login = clean(pwd.getpwuid(os.getuid()).pw_name)
    except KeyError:  # As in a container that was given a bare number.
        login = f"uid-{os.getuid()}"
    return Caller("owner", login, {EVERY_PROJECT: "admin"})
