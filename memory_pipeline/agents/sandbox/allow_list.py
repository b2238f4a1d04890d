"""The paths that a sandboxed command may read: system folders, toolchains and their caches."""

import os
import re
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from memory_pipeline.system.text import word_set

_SYSTEM = word_set("""
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /etc/resolv.conf /etc/localtime
    /nix/store /gnu/store /snap /run/current-system/sw /home/linuxbrew/.linuxbrew
    /opt/homebrew /opt/local /opt/conda /opt/hostedtoolcache /opt/rh /opt/google/chrome
    /sys/devices/system /sys/fs/cgroup /sys/kernel/mm /var/cache/fontconfig
    /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Apple
    /Library/Developer /Library/Frameworks /Library/Java /Applications/Xcode.app
    /var/db/dyld /var/db/timezone /var/select
""")
# These parts of the system's folders hold users' own programs and data, so they stay hidden.
_NOT_SYSTEM = word_set("""
    /usr/src /usr/local/src /usr/local/var /usr/home /opt/homebrew/var /opt/local/var
    /home/linuxbrew/.linuxbrew/var /etc/ssl/private /etc/environment
""")
_SYSTEM_SETTINGS = ("/etc", "/usr/local/etc", "/opt/homebrew/etc")
_TOOL_SETTINGS = re.compile(
    r"pip\.conf|uv\.toml|\.?(npm|yarn|conda|gem|wget|curl|net)rc|gitconfig|settings\.xml|auth\.conf"
    r"|config\.toml|.*\.env"
)
CREDENTIAL = re.compile(
    rb"(?i)https?://[^/\s@]+@|(?:token|passw(?:or)?d|secret|_auth|api_?key|extraheader)\w*\s*[=>]"
)

# The usual siblings of an installation's `bin`. Anything else in that folder may be private.
_INSTALLATION_PARTS = word_set("""
    bin sbin lib lib64 libexec include share pyvenv.cfg shims versions plugins pyenv.d rbenv.d
    version
""")
_TOOL_PARTS = {
    "bin/java": ("conf", "jmods", "release"),
    "bin/mvn": ("boot", "conf"),
    "go.env": ("go.env", "VERSION", "pkg", "src"),
    "pkg/tool": ("VERSION", "pkg", "src"),
    "conda-meta": ("conda-meta", "ssl"),
}
"""More siblings to allow, by a file that identifies the tool. Elsewhere they may hold secrets."""
_INSTALLATIONS = word_set("""
    VIRTUAL_ENV CONDA_PREFIX JAVA_HOME PYENV_ROOT RUSTUP_HOME GOROOT NVM_DIR PNPM_HOME VOLTA_HOME
    ASDF_DATA_DIR GEM_HOME DOTNET_ROOT SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT
""")

# The next three are relative to the user's home.
TOOLCHAINS = word_set("""
    .pyenv .rbenv .nvm .volta .asdf .rustup .sdkman/candidates .bun/bin .deno/bin .ghcup
    .tool-versions .cargo/bin .cargo/config.toml go/bin .local/lib .local/pipx/venvs
    .local/share/pipx/venvs .local/share/uv/python .local/share/uv/tools .local/share/mise/installs
    .local/share/fnm .config/git/ignore .config/git/attributes .cache/ms-playwright
    .cache/puppeteer .cache/Cypress
""")
PACKAGE_STORES = word_set("""
    .cargo/registry .cargo/git go/pkg/mod .m2/repository .nuget/packages .gem/ruby
    .local/share/gem/ruby .yarn/berry/cache .cache/pypoetry/virtualenvs .cache/node/corepack
    .local/share/virtualenvs Library/Caches/pypoetry/virtualenvs
""")
"""The folders into which a setup command downloads packages. A build only reads them."""
_CACHES = word_set("""
    .cache/pip .cache/uv .cache/yarn .cache/go-build .npm/_cacache .local/share/pnpm/store
    .gradle/caches .gradle/wrapper Library/Caches/pip
""")
LOCATION_VARIABLES = {
    ".cache/uv": "UV_CACHE_DIR",
    ".cache/go-build": "GOCACHE",
    ".cache": "XDG_CACHE_HOME",
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
    ".cargo": "CARGO_HOME",
    ".gradle": "GRADLE_USER_HOME",
    "go/pkg/mod": "GOMODCACHE",
    "go": "GOPATH",
}
"""The environment variable that relocates each folder. A subfolder must precede its parent."""


def in_home(name: str) -> Path:
    """Return the location of a home-relative path, honouring variables such as XDG_CACHE_HOME."""
    for folder, variable in LOCATION_VARIABLES.items():
        if Path(name).is_relative_to(folder) and os.path.isabs(os.environ.get(variable, "")):
            return Path(os.environ[variable].split(os.pathsep)[0], Path(name).relative_to(folder))
    return Path.home() / name


def usual_paths(programs: Iterable[Path]) -> set[Path]:
    """Return the default readable paths: the system folders, toolchains and caches that exist."""
    named = (Path(os.environ.get(name, "")) for name in _INSTALLATIONS)
    paths = {*map(in_home, TOOLCHAINS | PACKAGE_STORES | _CACHES), *named, *programs}
    # Ignore a variable or a PATH entry that would expose all of the home or of /tmp.
    too_broad = [Path.home().resolve(), Path("/tmp").resolve(), Path("/var/tmp").resolve()]
    return {
        path
        for path in paths | set(map(Path, _SYSTEM))
        if path.is_absolute() and os.path.exists(path)
        if not any(folder.is_relative_to(path.resolve()) for folder in too_broad)
    }


def programs() -> set[Path]:
    """Return the PATH folders and Poimen's Python, with the installations that they belong to."""
    folders = {Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry)}
    targets = {
        Path(os.path.realpath(entry))
        for folder in folders
        for entry in _entries(folder)
        if entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK)
    }
    folders |= {target.parent for target in targets if target.parent.name == "bin"}
    installed = (path for folder in folders for path in _installation(folder))
    return {*targets, *installed, *needed_by(sys.executable)}


def needed_by(program: str) -> set[Path]:
    """Return a program's file and installation folders, or nothing unless its path is absolute."""
    if not (os.path.isabs(program) and os.path.isfile(program)):
        return set()
    folders = {Path(program).parent, Path(program).resolve().parent}
    installed = (path for top in folders if top.name == "bin" for path in _installation(top))
    return {Path(program), *installed}


def private_paths() -> set[Path]:
    """Return the paths inside the default readable folders that must stay hidden."""
    found = {path for folder in _SYSTEM_SETTINGS for path in _private_in(Path(folder).resolve())}
    settings = [in_home(".cargo/config.toml"), *(folder / "etc/npmrc" for folder in _node_homes())]
    found |= {path.resolve() for path in settings if holds_credential(path)}
    return found | {Path(path).resolve() for path in _NOT_SYSTEM if os.path.exists(path)}


def private_settings(installed: Iterable[Path]) -> set[Path]:
    """Return the Maven `settings.xml` files in these installations that contain a credential."""
    settings = (path / "settings.xml" for path in installed if path.name == "conf")
    return {path.resolve() for path in settings if holds_credential(path)}


def holds_credential(path: Path) -> bool:
    with suppress(OSError):
        return bool(CREDENTIAL.search(path.read_bytes()))
    return False


def excluding(paths: Iterable[Path], hidden: Collection[Path]) -> Iterator[Path]:
    """Yield paths that cover the same files as `paths`, except for the `hidden` ones.

    The kernel grants a folder as a whole, so a folder that contains a hidden path is replaced by
    its entries. A symlink among them is yielded unresolved, and grants no access.
    """
    holders = {parent for path in hidden for parent in path.parents}
    for path in (path for path in paths if path not in hidden):
        if path in holders:
            yield from excluding((Path(entry) for entry in _entries(path)), hidden)
        else:
            yield path


def _installation(folder: Path) -> Iterator[Path]:
    """Yield a folder of programs and, if it is an installation's `bin`, its usual siblings."""
    yield folder
    prefix = folder.parent
    if folder.name not in ("bin", "sbin", "shims") or prefix == prefix.parent:
        return
    if prefix in (Path.home(), Path.home() / ".local"):
        return
    own = (names for mark, names in _TOOL_PARTS.items() if os.path.exists(prefix / mark))
    paths = (prefix / name for name in _INSTALLATION_PARTS.union(*own))
    yield from filter(os.path.exists, paths)


def _node_homes() -> Iterator[Path]:
    yield from (Path(os.environ.get("NVM_DIR") or Path.home() / ".nvm")).glob("versions/node/*")


def _private_in(folder: Path) -> Iterator[Path]:
    """Yield a folder's config files with credentials, and whatever is not world-readable.

    File permissions alone would not protect the latter when Poimen runs as root.
    """
    for entry in (entry for entry in _entries(folder) if not entry.is_symlink()):
        path = Path(entry)
        with suppress(FileNotFoundError):
            if not entry.stat().st_mode & stat.S_IROTH:
                yield path
            elif entry.is_dir():
                yield from _private_in(path)
            elif _TOOL_SETTINGS.fullmatch(entry.name) and holds_credential(path):
                yield path


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []
