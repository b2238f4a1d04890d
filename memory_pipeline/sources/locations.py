"""How files are named, so that every way of reaching a file gives the same name."""

import os
import re
from collections.abc import Iterable
from functools import cache, partial, reduce
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.git import Repository, enclosing_repository
from memory_pipeline.system.text import clean

STDIN = "stdin:///"
"""What comes before the name of a text that is read from stdin."""

_URL = re.compile(r"https?://", re.I)


class SourceLocation(Struct, frozen=True):
    """A file or a folder, on disk or behind Obsidian's API, or a text on stdin."""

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

    @property
    def is_remote(self) -> bool:
        return is_url(self.shown)

    @property
    def is_stdin(self) -> bool:
        return self.shown.startswith(STDIN)

    @property
    def is_on_disk(self) -> bool:
        return not (self.is_remote or self.is_stdin)

    def child(self, name: str) -> "SourceLocation":
        key, source = (f"{text.rstrip('/')}/{clean(name)}" for text in (self.key, self.source))
        return SourceLocation(os.path.join(self.location, os.fsencode(name)), key, source)


def locate(given: str | os.PathLike[str], registry: ProjectRegistry) -> SourceLocation:
    return locate_all([given], registry)[0]


def locate_all(
    paths: Iterable[str | os.PathLike[str]], registry: ProjectRegistry
) -> list[SourceLocation]:
    top_of = cache(partial(_top, registry))
    places = []
    for given in paths:
        if name := _off_disk(given):
            places.append(virtual_location(name))
            continue
        path = Path(os.path.realpath(os.path.expanduser(given)))
        repository = enclosing_repository(path)
        top = top_of(repository) if repository else SourceLocation(b"/", "/", "/")
        places.append(reduce(SourceLocation.child, path.relative_to(top.path).parts, top))
    return places


def virtual_location(name: str) -> SourceLocation:
    """A place that is not on disk, by the name that it is stored under."""
    return SourceLocation(os.fsencode(name), name, name)


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def is_within(name: str, folder: str) -> bool:
    """Whether a key or a path is the given one, or lies below it."""
    return name == folder or name.startswith(folder.rstrip("/") + "/")


def path_and_parents(name: str) -> list[str]:
    """A key or a path, and each folder above it."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _off_disk(given: str | os.PathLike[str]) -> str | None:
    if not isinstance(given, str):
        return None
    if given == "-" or given.startswith(STDIN):
        parts = [] if given == "-" else clean(given).removeprefix(STDIN).split("/")
        return STDIN + "/".join(part for part in parts if part not in ("", "."))
    return _vault_address(clean(given)) if is_url(given) else None


def _vault_address(url: str) -> str:
    """The URL is left out of the errors, since a key may be in it."""
    try:
        parts = urlsplit(url, allow_fragments=False)
        is_whole = bool(parts.hostname) and parts.port != 0
    except ValueError as error:
        raise InputError("The URL's host or port is not valid.") from error
    folders = [name for name in unquote(parts.path).split("/") if name]
    if "@" in parts.netloc or parts.query:
        raise InputError("The URL has a password or a query. Put the key in OBSIDIAN_API_KEY.")
    if not is_whole or folders[:1] not in ([], ["vault"]) or {".", ".."} & set(folders):
        raise InputError(
            "A URL must be that of Obsidian's Local REST API, such as http://127.0.0.1:27123, or "
            "of a folder under its /vault/.\nTo learn a web page, save it as Markdown or text."
        )
    return "/".join([f"{parts.scheme}://{parts.netloc.lower()}", "vault", *folders[1:]])


def _top(registry: ProjectRegistry, repository: Repository) -> SourceLocation:
    known = registry.identify(repository)
    return SourceLocation(bytes(repository.top), known["key"], known["name"])
