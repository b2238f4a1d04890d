"""What an agent's commands may see and change: a scrubbed environment, and bubblewrap."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from memory_pipeline.errors import InputError, disk_faults
from memory_pipeline.git import enclosing_repository
from memory_pipeline.records.text import word_set
from memory_pipeline.settings import Settings

# A list of what is harmless: no list of what is secret could be complete.
_PASSED = word_set("""
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE LC_* TZ TMPDIR XDG_*_HOME SSL_CERT_FILE SSL_CERT_DIR
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONDONTWRITEBYTECODE UV_CACHE_DIR
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT GOCACHE GOMODCACHE JAVA_HOME
    GRADLE_USER_HOME NVM_DIR PNPM_HOME VOLTA_HOME ASDF_DATA_DIR GEM_HOME GEM_PATH DOTNET_ROOT
""")
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
_CREDENTIALS = word_set("""
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass
    .cargo/credentials.toml .config/gh .config/gcloud .config/anthropic .claude .claude.json
    .codex .cursor .gemini .prefect .cache/huggingface/token
""")
_EMPTIED = (Path("/tmp"), Path("/run"))


def scrubbed(declared: Iterable[str] = ()) -> dict[str, str]:
    """The variables that a toolchain needs, and those that the user has declared."""
    wanted = _PASSED | set(declared)
    kept = (name for name in os.environ if any(fnmatchcase(name, one) for one in wanted))
    return _UNATTENDED | {name: os.environ[name] for name in kept}


class Sandbox:
    """Without `settings`, or where bubblewrap does not work, it confines nothing."""

    def __init__(self, home: Path | None = None, settings: Settings | None = None) -> None:
        self.is_on, self.warning = False, ""
        self._home, self._settings = home, settings or Settings(sandbox="off")
        if self._settings.sandbox == "off":
            return
        self._caches = [_cache(name) for name in self._settings.sandbox_caches]
        self._program = shutil.which("bwrap") or ""
        # An overlay lets tools use their caches, and forgets what they write. It may be refused.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
        self._overlay = ["--overlay-src", str(cache), "--tmp-overlay", str(cache)]
        if obstacle := self._obstacle():
            self._overlay = []
            obstacle = self._obstacle()
        self.is_on = not obstacle
        if obstacle and self._settings.sandbox == "required":
            raise InputError(f"The setting `sandbox` is `required`, and {obstacle}.")
        if obstacle:
            self.warning = (
                f"Commands are not sandboxed, because {obstacle}. They can read and change all "
                "that you can. POIMEN_SANDBOX=required refuses to run them."
            )

    def confine(self, argv: Sequence[str], worktree: Path) -> list[str]:
        if not self.is_on:
            return list(argv)
        return [self._program, *self._walls(), *self._doors(worktree), "--", *argv]

    def _obstacle(self) -> str:
        if not self._program:
            return "bubblewrap (bwrap) is not installed"
        trial = [self._program, *self._walls(), "--chdir", "/", "--", "true"]
        try:
            done = subprocess.run(trial, capture_output=True, env=scrubbed(), timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap does not start ({type(error).__name__})"
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0].rstrip(".")
        return f"bubblewrap does not work here ({said})" if done.returncode else ""

    def _walls(self) -> Iterator[str]:
        """A later mount lies over an earlier one."""
        yield from ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
        yield from ["--share-net"] if self._settings.sandbox_network else []
        yield from ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
        for folder in filter(Path.is_dir, _EMPTIED):  # These hold the sockets of other programs.
            yield from ("--tmpfs", str(folder))
        yield from ("--setenv", "TMPDIR", "/tmp")
        for path in _needed():
            if any(folder in path.parents for folder in _EMPTIED):
                yield from ("--ro-bind-try", str(path), str(path))
        yield from self._overlay
        for cache in self._caches:
            yield from ("--bind", str(cache), str(cache))
        for secret in filter(None, [self._home, *(Path.home() / name for name in _CREDENTIALS)]):
            if os.path.isdir(secret):
                yield from ("--tmpfs", str(secret.resolve()))
            elif os.path.isfile(secret):
                yield from ("--dev-bind", os.devnull, str(secret.resolve()))

    def _doors(self, worktree: Path) -> Iterator[str]:
        """Git's own files stay read-only: a hook or a setting there would run outside."""
        top = worktree.resolve()
        yield from ("--bind", str(top), str(top))
        repository = enclosing_repository(top)
        for path in (repository.git_dir, top / ".git") if repository else ():
            yield from ("--ro-bind-try", str(path), str(path))
        yield from ("--chdir", str(top))


def _needed() -> Iterator[Path]:
    """The programs on the path, with what is installed beside them, and the name servers."""
    for entry in filter(os.path.isabs, os.get_exec_path()):
        folder = Path(os.path.realpath(entry))
        yield folder.parent if folder.name == "bin" and folder.parent not in _EMPTIED else folder
    yield Path(os.path.realpath("/etc/resolv.conf"))


def _cache(name: str) -> Path:
    folder = Path(os.path.expanduser(name))
    if not folder.is_absolute():
        raise InputError(f"The setting `sandbox_caches` needs whole paths, and {name!r} is not.")
    with disk_faults():
        folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()
