"""The tools that read, write and edit files, restricted to the agent's worktree."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import IO

from memory_pipeline.agents.shell import MAX_SHOWN_BYTES
from memory_pipeline.domain.errors import InputError

_MAX_LINE_BYTES = 4000
_MAX_EDIT_MB = 16


def resolve_path(worktree: Path, path: str) -> Path:
    """Resolve a path's symlinks. Raises `InputError` if it leaves the worktree or enters `.git`."""
    if "\0" in path:
        raise InputError("A path cannot hold a NUL.")
    top = worktree.resolve()
    real = Path(os.path.realpath(top / path))
    # `realpath` stops at a symlink loop, and may leave later symlinks unresolved.
    if not real.is_relative_to(top) or real != Path(os.path.realpath(real)):
        raise InputError(f"{path} leads outside the worktree.")
    if ".git" in (part.lower() for part in real.relative_to(top).parts):
        raise InputError(f"{path} is git's own. Leave it to git.")
    return real


def read(worktree: Path, path: str, start: int, count: int) -> str:
    """Return numbered lines of a text file, or of a folder's listing."""
    with _os_errors_as_input(path):
        if (real := resolve_path(worktree, path)).is_dir():
            children = (child for child in real.iterdir() if child.name != ".git")
            names = (child.name + "/" * child.is_dir() for child in children)
            return numbered_lines(BytesIO(os.fsencode("\n".join(sorted(names)))), start, count)
        with open(_require_regular(real, path), "rb", opener=_opener(worktree)) as file:
            if b"\0" in file.peek(8000)[:8000]:
                raise InputError(f"{path} is not text.")
            return numbered_lines(file, start, count)


def write(worktree: Path, path: str, content: str) -> str:
    with _os_errors_as_input(path):
        real = _require_regular(resolve_path(worktree, path), path)
        encoded = content.encode()
        with open(real, "wb", opener=_opener(worktree)) as file:
            file.write(encoded)
    return f"Wrote {path}."


def edit(worktree: Path, path: str, old: str, new: str, *, everywhere: bool) -> str:
    """Replace `old` with `new` in a file, as bytes, so that its encoding and line ends are kept."""
    with _os_errors_as_input(path):
        real = _require_regular(resolve_path(worktree, path), path)
        if real.stat().st_size > _MAX_EDIT_MB << 20:
            raise InputError(f"{path} is over {_MAX_EDIT_MB} MB. Change it with a command.")
        with open(real, "rb", opener=_opener(worktree)) as file:
            content = file.read()
        before, after = old.encode(), new.encode()
        is_crlf = content.count(b"\r\n") == content.count(b"\n") > 0
        if is_crlf or before not in content:
            before, after = (re.sub(rb"\r?\n", b"\r\n", text) for text in (before, after))
        places = [found.start() for found in re.finditer(b"(?=%b)" % re.escape(before), content)]
        if not places:
            raise InputError(f"The old text is not in {path}. Read the file, and quote it exactly.")
        if len(places) > 1 and not everywhere:
            lines = ", ".join(str(content.count(b"\n", 0, place) + 1) for place in places[:10])
            raise InputError(
                f"The old text occurs {len(places)} times in {path}, at lines {lines}. "
                "Give more of the text around it."
            )
        with open(real, "wb", opener=_opener(worktree)) as changed:
            changed.write(content.replace(before, after))
    return f"Edited {path}."


def numbered_lines(file: IO[bytes], start: int, count: int) -> str:
    """Return up to `count` numbered lines from line `start`, within the output size limit."""
    shown: list[str] = []
    room = MAX_SHOWN_BYTES
    for number, line in islice(enumerate(_lines(file), 1), min(start, 2**62) - 1, None):
        if len(shown) == count or room < len(line):
            return "\n".join([*shown, f"[There is more, from line {number}.]"])
        shown.append(f"{number}\t{line}")
        room -= len(shown[-1]) + 1
    return "\n".join(shown) or ("It is empty." if start == 1 else f"It ends before line {start}.")


def _lines(file: IO[bytes]) -> Iterator[str]:
    while line := file.readline(_MAX_LINE_BYTES):
        rest, cut = line, 0
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(1 << 20)
            cut += len(rest.rstrip(b"\r\n"))
        text = line.decode(errors="replace").removesuffix("\n").removesuffix("\r")
        yield f"{text}[{cut:,} more bytes]" if cut else text


def _opener(worktree: Path) -> Callable[[str, int], int]:
    """Return an `opener` for `open` that creates a new file's folders and follows no symlink."""

    # A command's background process could create a symlink after `resolve_path` has checked.

    def opener(path: str, flags: int) -> int:
        *folders, name = Path(path).relative_to(worktree.resolve()).parts
        with ExitStack() as opened:
            opened.callback(os.close, parent := os.open(worktree, os.O_DIRECTORY))
            for folder in folders:
                if flags & os.O_CREAT:
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=parent)
                parent = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                opened.callback(os.close, parent)
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent)

    return opener


def _require_regular(real: Path, path: str) -> Path:
    """Reject an existing path that is not a regular file, since opening a pipe would block."""
    if real.exists() and not real.is_file():
        raise InputError(f"{path} is not a regular file.")
    return real


@contextmanager
def _os_errors_as_input(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot use {path:.200}: {error.strerror}.") from error
