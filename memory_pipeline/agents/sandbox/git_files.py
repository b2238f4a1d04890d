"""Git in the sandbox: the repository files that a command may read, and protection of `.git`."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from memory_pipeline.agents.sandbox.allow_list import holds_credential
from memory_pipeline.domain.errors import disk_faults

# The config keys that git needs to read a checkout and commit. URLs and headers may hold tokens.
_HARMLESS = (
    r"^(user\.(name|email)|init\.defaultbranch|extensions\..*|submodule\..*\.active|filter\..*"
    r"|remote\..*\.(promisor|fetch)|core\.(repositoryformatversion|filemode|bare|worktree"
    r"|autocrlf|eol|symlinks|ignorecase|precomposeunicode|sparsecheckout.*))$"
)


def object_folders(git_dir: Path) -> list[Path]:
    """Return a repository's git folder, and its alternate object folders."""
    objects = git_dir / "objects"
    lines = os.fsdecode(_content(objects / "info/alternates") or b"").splitlines()
    return [git_dir, *((objects / line).resolve() for line in lines if line and line[0] != "#")]


def configs_with_credentials(git_dir: Path) -> list[Path]:
    """Return a repository's config files that contain a password or a token."""
    places = ("config*", "modules/*/config", "modules/*/*/config", "worktrees/*/modules/*/config")
    return [path for place in places for path in git_dir.glob(place) if holds_credential(path)]


def harmless_settings(*source: str) -> bytes:
    """Return a git config with only the allow-listed keys of `--global` or of `--file PATH`."""
    command = ["git", "config", *source, "--includes", "--null", "--get-regexp", _HARMLESS]
    printed, lines = b"", []
    with suppress(FileNotFoundError):
        printed = subprocess.run(command, cwd="/", capture_output=True).stdout
    for entry in filter(None, printed.split(b"\0")):
        name, has_value, value = entry.partition(b"\n")
        section, *middle, key = name.split(b".")
        heading = b" ".join([section, *([_quoted(b".".join(middle))] if middle else [])])
        lines.append(b"[%b]\n%b = %b\n" % (heading, key, _quoted(value) if has_value else b"true"))
    return b"".join(lines)


@contextmanager
def restoring_pointer(worktree: Path) -> Iterator[None]:
    """Restore a worktree's `.git` file after the block, since Landlock alone cannot protect it.

    A changed file could point git, outside the sandbox, at a config that runs a program.
    """
    pointer = worktree / ".git"
    before = _content(pointer)
    try:
        yield
    finally:
        if before is not None and worktree.is_dir() and _content(pointer) != before:
            with disk_faults():
                worktree.chmod(0o700)
                if pointer.is_dir() and not pointer.is_symlink():
                    shutil.rmtree(pointer)
                pointer.unlink(missing_ok=True)
                pointer.write_bytes(before)


def _content(file: Path) -> bytes | None:
    with suppress(OSError):
        if os.path.isfile(file) and not file.is_symlink():
            with open(file, "rb") as opened:
                return opened.read(1 << 16)
    return None


def _quoted(text: bytes) -> bytes:
    return b'"%b"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
