"""Where data lives, which project is meant, and the options that a user may set."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from memory_pipeline.errors import InputError, suggestion
from memory_pipeline.git import enclosing_repository
from memory_pipeline.records.text import clean, decode

GLOBAL = "global"
DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MIN_CHUNK_SIZE = 20

_PROJECT_NAME = re.compile(r"\w[\w.-]*")
_MAX_PROJECT_BYTES = 120
_Name = Annotated[str, msgspec.Meta(min_length=1)]


class Settings(msgspec.Struct, frozen=True):
    """The keys of `poimen.toml`. The variable `POIMEN_<KEY>` overrides each."""

    model: _Name = DEFAULT_MODEL
    precision: Literal["int8", "fp32"] = "int8"
    rerank_model: _Name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    chunk_size: Annotated[int, msgspec.Meta(ge=MIN_CHUNK_SIZE)] = 2000
    prefect_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 4200
    capture: bool = True
    capture_ignore: tuple[str, ...] = ()
    capture_megabytes: Annotated[int, msgspec.Meta(ge=1)] = 64


def find_home(given: str | os.PathLike[str] | None = None) -> Path:
    if chosen := given or os.environ.get("POIMEN_HOME"):
        if not isinstance(chosen, str | os.PathLike):
            raise InputError(f"Poimen's home is a path, not {type(chosen).__name__}.")
        home = Path(os.path.realpath(os.path.expanduser(chosen)))
        if os.path.isfile(home):
            raise InputError(f"Poimen's home must be a folder, but {home} is a file.")
        return home
    # Importing platformdirs for this would add an eighth to the time of a look-up.
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    data = os.environ.get("XDG_DATA_HOME", "").strip()
    return Path(data if os.path.isabs(data) else usual, "poimen").expanduser().resolve()


def find_project(given: str | None = None) -> str:
    """The project that was named, else the enclosing git repository's, else `global`."""
    name = given if given is not None else os.environ.get("POIMEN_PROJECT") or _repository_name()
    if not isinstance(name, str):
        raise InputError(f"A project's name is a string, not {type(name).__name__}.")
    name = clean(name.replace("\0", " "))
    if not _PROJECT_NAME.fullmatch(name) or len(name.encode()) > _MAX_PROJECT_BYTES:
        raise InputError(
            f"{name[:200]!r} is not a project name. Use up to {_MAX_PROJECT_BYTES} letters, "
            "digits, '.', '_' and '-', starting with a letter or a digit."
        )
    return name


def known_projects(home: Path) -> list[str]:
    return sorted({clean(file.parent.parent.name) for file in home.glob("log/*/*/*.jsonl")})


def load_settings(home: Path) -> Settings:
    path = home / "poimen.toml"
    values = {key: _checked(key, value, str(path)) for key, value in _read_toml(path).items()}
    for variable, value in os.environ.items():
        key = variable.removeprefix("POIMEN_").lower()
        if not variable.startswith("POIMEN_") or not value or key in ("home", "project"):
            continue
        if key in Settings.__struct_fields__:
            values[key] = _checked(key, value, variable)
        else:
            _refuse_misspelling(variable, key)
    return msgspec.convert(values, Settings, strict=False)


def _repository_name() -> str:
    try:
        repository = enclosing_repository(Path.cwd())
    except FileNotFoundError:  # The working directory was deleted.
        return GLOBAL
    name = re.sub(r"[^\w.-]+", "-", clean(repository.name)).lstrip(".-") if repository else ""
    return name.encode()[:_MAX_PROJECT_BYTES].decode(errors="ignore") or GLOBAL


def _read_toml(path: Path) -> dict[str, Any]:
    if not os.path.exists(path):
        return {}
    import tomllib

    try:
        return tomllib.loads(decode(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {path}: {error}.") from error


def _checked(key: str, value: object, origin: str) -> object:
    if key not in Settings.__struct_fields__:
        hint = suggestion(key, Settings.__struct_fields__)
        raise InputError(f"Unknown setting {key!r} in {origin}. {hint}")
    value = _from_text(key, value.strip()) if isinstance(value, str) else value
    try:
        msgspec.convert({key: value}, Settings, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error).partition(" - at ")[0]
        hint = {"precision": " Choose int8 or fp32.", "capture": " Choose on or off."}.get(key, "")
        raise InputError(f"Bad value for {key} in {origin}: {reason}.{hint}") from error
    return value


def _from_text(key: str, text: str) -> object:
    """A variable can hold only text, so a switch and a list each have a spelling."""
    if key == "capture":
        return {"on": True, "yes": True, "off": False, "no": False}.get(text.lower(), text)
    if key == "capture_ignore":
        return [pattern.strip() for pattern in text.split(",") if pattern.strip()]
    return text


def _refuse_misspelling(variable: str, key: str) -> None:
    """The environment is shared with other programs, so only a near miss is an error."""
    from difflib import get_close_matches

    keys = ["home", "project", *Settings.__struct_fields__]
    if nearest := get_close_matches(key, keys, n=1, cutoff=0.75):
        raise InputError(f"Unknown variable {variable}. Did you mean POIMEN_{nearest[0].upper()}?")
