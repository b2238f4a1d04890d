"""`mem serve` and `mem token`: serve memory over HTTP, and control who may call it."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress

import click
import msgspec
from click.core import ParameterSource

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, flag, option
from memory_pipeline.config.locations import find_home, find_project, home_owner
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.access import SCOPES, Scope
from memory_pipeline.domain.errors import InputError
from memory_pipeline.server.auth.grants import author_name, parse_grant, widest_scopes
from memory_pipeline.server.auth.tokens import StoredToken, TokenStore
from memory_pipeline.system.text import clean

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@command(example="mem serve --host 0.0.0.0 --port 8080")
@option("--host", "The address to listen on.", default="127.0.0.1", show_default=True)
@option(
    "--port",
    "The port to listen on; 0 picks a free one. Default: the setting `serve_port`, which is 8080.",
    type=click.IntRange(0, 65535),
)
def serve(host: str, port: int | None, project: str | None) -> None:
    """Serve every project of this home over HTTP, until Ctrl-C.

    Callers need a token, which `mem token` issues.
    """
    # Imported late: `mem token` does not need FastAPI.
    from memory_pipeline.server.runner import listen, serving

    home = find_home()
    settings = load_settings(home)
    with (
        suppress(KeyboardInterrupt),
        listen(host, settings.serve_port if port is None else port) as listener,
        serving(home, settings, listener, logging.StreamHandler()) as server,
    ):
        lines = [
            output.plain(f"Serving {home} at {server.url}. Ctrl-C stops."),
            f"The console is at {server.console()}; sign in with a token.",
        ]
        report = {"url": server.url, "console": server.console(), "home_id": server.home_id}
        output.result(report, lambda _: lines)
        while True:
            time.sleep(0.5)
            server.require_running()


@command(example="mem token --project shop --name ci --grant global:read --ttl 90d")
@option(
    "--scope",
    "What the token may do in the project. Default: write.",
    type=click.Choice(SCOPES, case_sensitive=False),
)
@option(
    "--ttl TIME",
    "The token's lifetime: seconds, a time such as 90s, 30m, 12h or 30d, or never. Default: 30d.",
    default="30d",
)
@option("--name NAME", "The author recorded for what the token writes. Default: your login name.")
@option(
    "--grant PROJECT:SCOPE",
    "A further grant, such as global:read or '*:admin'. Repeatable. Without --project or --scope, "
    "the token has only these grants.",
    "grants",
    multiple=True,
)
@flag("--list", "List the tokens of every project.", "listing")
@option("--revoke ID", "Revoke a token, given its id or the token itself.")
def token(
    scope: Scope | None,
    ttl: str,
    name: str | None,
    grants: tuple[str, ...],
    listing: bool,
    revoke: str | None,
    project: str | None,
) -> None:
    """Issue, list or revoke the tokens that `mem serve` accepts.

    A new token is printed once, and only its hash is kept. This always acts on the local home, even
    if POIMEN_URL is set.
    """
    _refuse_conflicting_options()
    home = find_home()
    tokens = TokenStore(home)
    if listing:
        listed = [_token_info(stored) for stored in tokens.listed()]
        output.result({"tokens": listed}, lambda _: _describe_tokens(listed))
    elif revoke is not None:
        id = tokens.revoke(revoke)
        output.result({"revoked": id}, lambda _: [f"Revoked token {id}."])
    else:
        has_first = project is not None or scope or not grants
        first = [(find_project(project), scope or "write")] if has_first else []
        granted = widest_scopes([*first, *map(parse_grant, grants)])
        author = author_name(home_owner().name) if name is None else clean(name).strip()
        issued = tokens.issue(author, granted, _parse_ttl(ttl))
        shown = _token_info(issued.kept)
        fields = {"token": issued.token, **msgspec.structs.asdict(shown)}
        output.result(fields, lambda _: [issued.token])
        output.note(
            f"Issued token {shown.id} to {shown.name} for {_describe_grants(shown)}, "
            f"until {shown.expires or 'it is revoked'}.\nThe server of {home} accepts it."
        )


class _TokenInfo(msgspec.Struct):
    id: str
    name: str
    grants: dict[str, Scope]
    issued: str
    expires: str | None
    expired: bool


def _refuse_conflicting_options() -> None:
    context = click.get_current_context()
    flags = [
        option.opts[0]
        for option in context.command.params
        if option.name in context.params.keys() - {"project"}
        and context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    ]
    if len(flags) > 1 and {"--list", "--revoke"} & set(flags):
        context.fail(f"{' and '.join(flags)} do not go together.")


def _parse_ttl(ttl: str) -> float | None:
    """Return a lifetime such as `30d` in seconds, or `None` for `never`."""
    text = ttl.strip().lower()
    if text == "never":
        return None
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd]?)", text):
        return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    raise InputError("--ttl takes seconds, a time such as 90s, 30m, 12h or 30d, or never.")


def _token_info(stored: StoredToken) -> _TokenInfo:
    issued = stored.issued.isoformat(timespec="seconds")
    expires = stored.expires.isoformat(timespec="seconds") if stored.expires else None
    return _TokenInfo(stored.id, stored.name, stored.grants, issued, expires, stored.expired)


def _describe_grants(shown: _TokenInfo) -> str:
    return ", ".join(f"{project}:{scope}" for project, scope in shown.grants.items())


def _describe_tokens(listed: list[_TokenInfo]) -> Iterator[str]:
    if not listed:
        yield "This home has no tokens. `mem token` issues one."
        return
    rows = [("ID", "NAME", "EXPIRES", "GRANTS")]
    for info in listed:
        expires = "expired" if info.expired else info.expires or "never"
        rows.append((info.id, info.name, expires, _describe_grants(info)))
    yield from output.columns(rows)
