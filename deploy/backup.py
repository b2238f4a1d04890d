#!/usr/bin/env python3
"""Write a tar archive of a home, without its derived parts, to stdout. Poimen may be running.

In the image it is `poimen-backup`. It needs only Python, so any copy of this file will do.
"""

import fcntl
import io
import os
import resource
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

File = tuple[Path, bytes]
RUN_FOLDERS = ("runs", "plans", "skill-runs")


def kept_files(home: Path) -> Iterator[File]:
    """Yield the files to back up.

    The log is read after `server/`, so that no idempotency key refers to a write that is missing.
    """
    yield from files_under(home / "poimen.toml")
    yield from files_under(home / "prompts")
    yield from files_under(home / "server")
    log = home / "log"
    yield from files_under(log / ".repositories.json")
    # A dangling symlink to the log must fail the backup, not pass for a home with no log yet.
    for project in folders_in(log) if log in home.iterdir() else []:
        for stream in folders_in(project):
            for folder in folders_in(stream) if stream.name in RUN_FOLDERS else [stream]:
                yield from stream_files(folder)
    for fingerprints in filter(Path.is_file, sorted(log.glob("purged-*.json"))):
        yield from files_under(fingerprints)
    yield from files_under(home / "blobs")


def folders_in(folder: Path) -> list[Path]:
    """List a folder's subfolders. Unlike a glob, this fails if the folder is unreadable."""
    return sorted(path for path in folder.iterdir() if path.is_dir())


def files_under(path: Path) -> Iterator[File]:
    with suppress(FileNotFoundError):
        if path.is_dir():
            for child in sorted(path.iterdir()):
                yield from files_under(child)
        else:
            yield path, path.read_bytes()


def stream_files(stream: Path) -> Iterator[File]:
    """Yield a consistent copy of a stream's files, taken under its lock.

    Without the lock, a segment that is sealed meanwhile would be missed. Writers wait only while
    mutable files are read: a sealed segment of `learn` can only be replaced, by a purge, so it is
    enough to open it under the lock.
    """
    with ExitStack() as opened:
        with open(os.open(stream / "lock", os.O_RDONLY | os.O_CREAT, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            paths = sorted(stream.glob("*-*.jsonl")) if stream.name == "learn" else []
            sealed = {path: opened.enter_context(path.open("rb")) for path in paths}
            others = (path for path in stream.iterdir() if path not in sealed)
            changing = [(path, path.read_bytes()) for path in others if not path.is_dir()]
        for path, file in sealed.items():
            yield path, file.read()
    yield from changing


def write_archive(home: Path) -> None:
    folders = {Path()}
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|gz") as archive:
        for path, content in kept_files(home):
            name = path.relative_to(home)
            for folder in sorted({*name.parents} - folders):
                archive.addfile(member(folder, tarfile.DIRTYPE, 0o700))
                folders.add(folder)
            archive.addfile(member(name, tarfile.REGTYPE, 0o600, len(content)), io.BytesIO(content))


def member(name: Path, kind: bytes, mode: int, size: int = 0) -> tarfile.TarInfo:
    info = tarfile.TarInfo(str(name))
    info.type, info.mode, info.size, info.mtime = kind, mode, size, int(time.time())
    return info


def main() -> str | None:
    """Write the backup, and return an error message if that fails."""
    if len(sys.argv) > 1 or sys.stdout.isatty() or not os.environ.get("POIMEN_HOME"):
        return "Usage: POIMEN_HOME=FOLDER poimen-backup > backup.tar.gz"
    home = Path(os.environ["POIMEN_HOME"]).expanduser()
    if not os.path.isdir(home):
        return f"The backup failed: there is no home at {home}. Check POIMEN_HOME."
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # Each sealed segment of a stream is held open.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    try:
        write_archive(home)
    except OSError as error:
        return f"The backup failed: {error}. Discard its output."
    return None


if __name__ == "__main__":
    sys.exit(main())
