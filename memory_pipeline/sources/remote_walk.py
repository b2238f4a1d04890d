"""Find the notes of a vault behind Obsidian's API."""

from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.sources.content import unreachable
from memory_pipeline.sources.kinds import NOTE_SUFFIXES
from memory_pipeline.sources.obsidian_api import names_in
from memory_pipeline.sources.places import Place
from memory_pipeline.sources.walk import Walk

_MAX_DEPTH = 32


def walk_remote(root: Place) -> Walk:
    """Raises the server's error if the root itself cannot be listed."""
    found = Walk(scopes=[root])
    if root.shown.lower().endswith(NOTE_SUFFIXES):
        found.files.append(root)
    else:
        _visit(root, found, _MAX_DEPTH)
    return found


def _visit(folder: Place, found: Walk, depth: int) -> None:
    names = sorted(names_in(folder))
    found.folders.add(folder.shown)
    for name in names:
        if any(not part or part[0] == "." for part in name.removesuffix("/").split("/")):
            continue
        place = folder.child(name.removesuffix("/"))
        if name.lower().endswith(NOTE_SUFFIXES):
            found.files.append(place)
        elif name.endswith("/") and not depth:
            found.skipped.append((place, f"is more than {_MAX_DEPTH} folders deep"))
        elif name.endswith("/"):
            try:
                _visit(place, found, depth - 1)
            except PoimenError as error:
                found.skipped.append((place, unreachable(error)))
