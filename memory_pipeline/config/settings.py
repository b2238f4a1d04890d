"""The options that a user may set."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.system.user_files import folded, read_toml

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MIN_CHUNK_SIZE = 20

_Name = Annotated[str, msgspec.Meta(min_length=1)]
_Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
_Count = Annotated[int, msgspec.Meta(ge=1)]
_CHOICES = {
    "precision": "int8 or fp32",
    "capture": "on or off",
    "hold": "on or off",
    "resident": "on or off",
    "sandbox": "auto, required or off",
    "sandbox_network": "on or off",
}


class Settings(msgspec.Struct, frozen=True):
    """The keys of `poimen.toml`. The variable `POIMEN_<KEY>` overrides each."""

    model: _Name = DEFAULT_MODEL
    precision: Literal["int8", "fp32"] = "int8"
    rerank_model: _Name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    chunk_size: Annotated[int, msgspec.Meta(ge=MIN_CHUNK_SIZE)] = 2000
    prefect_port: _Port = 4200
    capture: bool = True
    capture_ignore: tuple[str, ...] = ()
    capture_megabytes: _Count = 64
    hold: bool = True
    private_projects: tuple[str, ...] = ()
    resident: bool = True
    resident_idle_seconds: _Count = 300

    node: str = ""
    skill_slots: _Count = 2
    prompts: str = ""
    sandbox: Literal["auto", "required", "off"] = "auto"
    sandbox_network: bool = False
    sandbox_caches: tuple[str, ...] = ()
    sandbox_reads: tuple[str, ...] = ()
    sandbox_env: tuple[str, ...] = ()
    api_key_urls: tuple[str, ...] = ()
    trusted_repositories: tuple[str, ...] = ()

    postgres_url: str = ""
    opensearch_url: str = ""
    dask_address: str = ""

    serve_port: _Port = 8080
    request_megabytes: _Count = 64
    limit_ingest: _Count = 100
    limit_query: _Count = 1000
    limit_context: _Count = 100
    limit_lookup: _Count = 100_000
    limit_lessons: _Count = 10_000
    limit_upkeep: _Count = 100
    limit_console: _Count = 100_000
    console_hosts: tuple[str, ...] = ()
    oidc_issuer: str = ""
    oidc_audience: str = ""
    oidc_algorithms: tuple[str, ...] = ("RS256", "ES256")
    oidc_claim: _Name = "poimen"

    url: str = ""
    token: str = ""
    token_url: str = ""
    client_id: str = ""
    client_secret: str = ""
    client_scope: str = "openid profile poimen"

    def node_name(self) -> str:
        return self.node or os.uname().nodename

    def uses_servers(self) -> bool:
        """Whether PostgreSQL and OpenSearch hold the indexes. Half a choice is an oversight."""
        if bool(self.postgres_url) != bool(self.opensearch_url):
            raise InputError(
                "The server index needs both POIMEN_POSTGRES_URL and POIMEN_OPENSEARCH_URL (or "
                "`postgres_url` and `opensearch_url`). Set both, or neither."
            )
        return bool(self.postgres_url)


def load_settings(home: Path) -> Settings:
    path = home / "poimen.toml"
    values = {}
    for key, value in read_toml(path).items() if os.path.exists(path) else ():
        if folded(key) in values:
            raise InputError(f"The setting {key!r} is given twice in {path}.")
        values[folded(key)] = _checked(folded(key), value, str(path))
    for variable, value in os.environ.items():
        key = variable.removeprefix("POIMEN_").lower()
        if not variable.startswith("POIMEN_") or not value or key in ("home", "project"):
            continue
        if key in Settings.__struct_fields__:
            values[key] = _checked(key, value, variable)
        else:
            _refuse_misspelling(variable, key)
    return msgspec.convert(values, Settings, strict=False)


def _checked(key: str, value: object, origin: str) -> object:
    if key not in Settings.__struct_fields__:
        hint = suggestion(key, Settings.__struct_fields__)
        raise InputError(f"Unknown setting {key!r} in {origin}. {hint}")
    value = _from_text(key, value.strip()) if isinstance(value, str) else value
    try:
        msgspec.convert({key: value}, Settings, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error).partition(" - at ")[0]
        hint = f" Choose {_CHOICES[key]}." if key in _CHOICES else ""
        raise InputError(f"Bad value for {key} in {origin}: {reason}.{hint}") from error
    return value


def _from_text(key: str, text: str) -> object:
    """A variable can hold only text, so a switch and a list each have a spelling."""
    default = getattr(Settings(), key)
    if isinstance(default, bool):
        return {"on": True, "yes": True, "off": False, "no": False}.get(text.lower(), text)
    if isinstance(default, tuple):
        return [item.strip() for item in text.split(",") if item.strip()]
    return text.lower() if key in _CHOICES else text


def _refuse_misspelling(variable: str, key: str) -> None:
    """The environment is shared with other programs, so only a near miss is an error."""
    from difflib import get_close_matches

    keys = ["home", "project", *Settings.__struct_fields__]
    if nearest := get_close_matches(key, keys, n=1, cutoff=0.75):
        raise InputError(f"Unknown variable {variable}. Did you mean POIMEN_{nearest[0].upper()}?")
