"""Wait for changes to what was named to `learn`."""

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
    """Yield once the watch has begun, so that no edit is missed, and then after each change."""
    suffixes = (*NOTE_SUFFIXES, *YAML_SUFFIXES, *(CODE_SUFFIXES if code else ()))
    matters = partial(_matters, roots, home, suffixes)
    while True:
        try:
            with suppress(FileNotFoundError):  # It went between the look and the watch.
                yield from _until_replaced(roots, matters)
        except (OSError, RuntimeError) as error:
            raise ServiceError(
                f"Cannot watch for changes: {first_line(error)}.\n"
                "Name a smaller folder, or set WATCHFILES_FORCE_POLLING=1."
            ) from error


def _until_replaced(
    roots: Sequence[Path], matters: Callable[[Path], bool]
) -> Generator[None, None, None]:
    """A watch is on a folder and not on its name, so it ends when a folder comes or goes."""
    watched = _folders(roots)
    watch = partial(
        watchfiles.watch,
        watch_filter=lambda _, path: matters(Path(path)),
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
    """Those to watch alone, and in depth. Editors replace a file, so its folder is watched."""
    deep = {root for root in roots if os.path.isdir(root)}
    return {root.parent for root in set(roots) - deep if os.path.isdir(root.parent)}, deep


def _matters(roots: Sequence[Path], home: Path, suffixes: tuple[str, ...], path: Path) -> bool:
    if path in roots or path.name in _SETTINGS:
        return True
    if os.path.isfile(path) and not path.name.lower().endswith(suffixes):
        return False
    below = (path.relative_to(root) for root in roots if path.is_relative_to(root))
    is_shown = any(all(part[0] != "." for part in place.parts) for place in below)
    return is_shown and not path.is_relative_to(home)
