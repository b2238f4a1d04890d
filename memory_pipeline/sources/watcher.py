"""File watching for `mem learn --watch`."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from time import sleep

import watchfiles

from memory_pipeline.domain.errors import ServiceError, first_line
from memory_pipeline.sources.file_types import CODE_SUFFIXES, NOTE_SUFFIXES, YAML_SUFFIXES

_PAUSE_MS = 200
_SETTINGS = (".gitignore", ".obsidian")


def watch_for_changes(
    roots: Sequence[Path], *, home: Path, code: bool
) -> Generator[None, None, None]:
    """Yield once the watch has begun, and then whenever learnable files under `roots` change."""
    suffixes = (*NOTE_SUFFIXES, *YAML_SUFFIXES, *(CODE_SUFFIXES if code else ()))
    is_relevant = partial(_is_relevant, roots, home, suffixes)
    while True:
        try:
            with suppress(FileNotFoundError):  # A folder was deleted before its watch began.
                yield from _watch_until_replaced(roots, is_relevant)
        except (OSError, RuntimeError) as error:
            raise ServiceError(
                f"Cannot watch for changes: {first_line(error)}.\n"
                "Name a smaller folder, or set WATCHFILES_FORCE_POLLING=1."
            ) from error


def _watch_until_replaced(
    roots: Sequence[Path], is_relevant: Callable[[Path], bool]
) -> Generator[None, None, None]:
    """Yield at the start and on each change, until a watched folder appears or goes.

    The operating system watches an inode and not a name, so a replaced folder needs a new watch.
    """
    watched = _folders(roots)
    watch = partial(
        watchfiles.watch,
        watch_filter=lambda _, path: is_relevant(Path(path)),
        rust_timeout=_PAUSE_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    with ExitStack() as stack:
        watches = [
            stack.enter_context(closing(watch(*folders, recursive=deep)))
            for folders, deep in zip(watched, (False, True), strict=True)
            if folders
        ]
        # In the main thread, watchfiles would turn every signal into Ctrl-C.
        pool = stack.enter_context(ThreadPoolExecutor(2))
        list(pool.map(next, watches))
        yield
        while _folders(roots) == watched:
            changed = {Path(path) for batch in pool.map(next, watches) for _, path in batch}
            if any(not changed.isdisjoint(folders) for folders in watched):
                return
            if changed:
                yield
            elif not watches:
                sleep(_PAUSE_MS / 1000)


def _folders(roots: Sequence[Path]) -> tuple[set[Path], set[Path]]:
    """Return two sets of folders: those to watch non-recursively, and those to watch recursively.

    A single file is watched through its folder, because editors save by replacing the file.
    """
    deep = {root for root in roots if os.path.isdir(root)}
    return {root.parent for root in set(roots) - deep if os.path.isdir(root.parent)}, deep


def _is_relevant(roots: Sequence[Path], home: Path, suffixes: tuple[str, ...], path: Path) -> bool:
    if path in roots or path.name in _SETTINGS:
        return True
    if os.path.isfile(path) and not path.name.lower().endswith(suffixes):
        return False
    below = (path.relative_to(root) for root in roots if path.is_relative_to(root))
    is_visible = any(all(part[0] != "." for part in place.parts) for place in below)
    return is_visible and not path.is_relative_to(home)
