"""The copies that are in no stream, blob or index: clear those that are ours, and list the rest."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from memory_pipeline.memory.purging.secret import Secret
from memory_pipeline.memory.store import Store

_COPIES = {"blobs": ["trees/*", "imported/*", "**/.*.tmp"], "log": ["**/torn-*", "**/.*.tmp"]}
_DERIVED = {"index": ["*.json", ".*.tmp"], "vault": ["**/.*.tmp"]}
_JOURNALS = "*.log", "*.log.*", "prefect/*.log", "spool/*.json", "spool/.*.tmp"
_BLOCK, _OVERLAP = 16 << 20, 1 << 20


def delete_copies(store: Store, secret: Secret) -> None:
    """Nothing depends on these files."""
    for area, patterns in (_COPIES | _DERIVED).items():
        for file in _holding(_matching(store.folder(area), patterns), secret):
            file.unlink(missing_ok=True)


def overwrite_journals(home: Path, secret: Secret) -> None:
    """In place, since a running process may be appending to them."""
    for path in _holding(_matching(home, _JOURNALS), secret):
        with suppress(FileNotFoundError), open(path, "r+b") as file:
            content = secret.starred(file.read())
            file.seek(0)
            file.write(content)


def still_holding(folders: Iterable[Path], secret: Secret) -> list[Path]:
    """In their bytes, or in their names below the folder."""
    found: set[Path] = set()
    for folder in folders:
        files = [Path(top, name) for top, _, names in os.walk(folder) for name in names]
        found.update(_holding(files, secret))
        found.update(file for file in files if secret.is_in(bytes(file.relative_to(folder))))
    return sorted(found)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


def _holding(files: Iterable[Path], secret: Secret) -> Iterator[Path]:
    for path in files if secret.texts else ():
        with suppress(FileNotFoundError):
            if path.is_file() and any(map(secret.is_in, _blocks(path))):
                yield path


def _blocks(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        block = b""
        while more := file.read(_BLOCK):
            yield (block := block[-_OVERLAP:] + more)
