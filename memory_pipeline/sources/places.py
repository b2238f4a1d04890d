"""How files are named, so that every way of reaching a file gives the same name."""

import os
from collections.abc import Iterable
from functools import cache, reduce
from pathlib import Path

from msgspec import Struct

from memory_pipeline.git import Repository, enclosing_repository
from memory_pipeline.records.text import clean


class Place(Struct, frozen=True):
    """A file or a folder."""

    location: bytes
    """The path as the operating system has it, which need not be valid text."""
    key: str
    """What identifies it, in every clone of its repository."""
    source: str
    """What users see: `repository/relative/path`, or else the absolute path."""

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.location))

    @property
    def shown(self) -> str:
        return clean(os.fsdecode(self.location))

    def child(self, name: str) -> "Place":
        key, source = (f"{text.rstrip('/')}/{clean(name)}" for text in (self.key, self.source))
        return Place(os.path.join(self.location, os.fsencode(name)), key, source)


def locate(given: str | os.PathLike[str]) -> Place:
    return locate_all([given])[0]


def locate_all(paths: Iterable[str | os.PathLike[str]]) -> list[Place]:
    top_of = cache(_top)  # Asking git for a repository's identity takes a process.
    places = []
    for given in paths:
        path = Path(os.path.realpath(os.path.expanduser(given)))
        repository = enclosing_repository(path)
        top = top_of(repository) if repository else Place(b"/", "/", "/")
        places.append(reduce(Place.child, path.relative_to(top.path).parts, top))
    return places


def is_within(name: str, folder: str) -> bool:
    """Whether a key or a path is the given one, or lies below it."""
    return name == folder or name.startswith(folder.rstrip("/") + "/")


def _top(repository: Repository) -> Place:
    return Place(bytes(repository.top), clean(repository.identity()), clean(repository.name))
