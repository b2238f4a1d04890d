"""Validation of project names, and the names that are derived from a repository."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.git import Repository
from memory_pipeline.system.text import clean

GLOBAL = "global"

_PROJECT_NAME = r"\w[\w.-]*"
_MAX_BYTES = 120
_SUFFIX_BYTES = 6


def parse_project(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f"A project's name is a string, not {type(name).__name__}.")
    name = clean(name.replace("\0", " "))
    if not re.fullmatch(_PROJECT_NAME, name) or len(name.encode()) > _MAX_BYTES:
        raise InputError(
            f"{name[:200]!r} is not a project name. Use up to {_MAX_BYTES} letters, "
            "digits, '.', '_' and '-', starting with a letter or a digit."
        )
    return name


def default_project_name(repository: Repository) -> str:
    """Return the project name that a repository gets unless the name is taken."""
    return to_project_name(repository.name()) or "repository"


def alternative_names(repository: Repository) -> Iterator[str]:
    """Yield fallback project names: longer tails of the repository's path, then `name-2` on."""
    source = repository.source()
    parts = source.origin().split("/") if source.origin() else source.main_folder().parts[-2:]
    yield from suffix_names(parts)
    stem = to_project_name(default_project_name(repository), _MAX_BYTES - _SUFFIX_BYTES)
    yield from (f"{stem}-{number}" for number in count(2))


def suffix_names(parts: Sequence[str]) -> list[str]:
    """Return the names made of the last two parts of a path, the last three, and so on."""
    names = (to_project_name("-".join(parts[-length:])) for length in range(2, len(parts) + 1))
    return list(filter(None, names))


def to_project_name(text: str, max_bytes: int = _MAX_BYTES) -> str:
    """Turn any text into a valid project name, or "" if it has no usable characters."""
    name = re.sub(r"[^\w.-]+", "-", clean(text)).lstrip(".-")
    return name.encode()[:max_bytes].decode(errors="ignore")
