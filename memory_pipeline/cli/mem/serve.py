"""`mem serve`."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress

import click
import msgspec
from click.core import ParameterSource

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.config.locations import find_home, find_project, home_owner
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.access import SCOPES, Scope
from memory_pipeline.domain.errors import InputError
from memory_pipeline.server.auth.grants import author_name, parse_grant, widest_scopes
from memory_pipeline.server.auth.tokens import StoredToken, TokenStore
from memory_pipeline.system.text import clean


@command(example="mem serve --host 0.0.0.0 --port 8080")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8080. 0 takes a free one.")
def serve(host: str, port: int | None, project: str | None) -> None:
    """Serve every project of this home over HTTP, until Ctrl-C. `mem token` lets callers in."""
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


_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class _Shown(msgspec.Struct):
    id: str
    name: str
    grants: dict[str, Scope]
    issued: str
    expires: str | None
    expired: bool


@command(example="mem token --project shop --name ci --grant global:read --ttl 90d")
@click.option(
    "--scope",
    type=click.Choice(SCOPES, case_sensitive=False),
    help="What it may do in the project. Default: write.",
)
@click.option(
    "--ttl",
    default="30d",
    metavar="TIME",
    help="Seconds, or such as 90s, 30m, 12h, 30d, or never. Default: 30d.",
)
@click.option("--name", metavar="NAME", help="The author of what it writes. Default: your login.")
@click.option(
    "--grant",
    "grants",
    multiple=True,
    metavar="PROJECT:SCOPE",
    help="Such as global:read or '*:admin'. Repeatable. Alone, these are all its grants.",
)
@click.option("--list", "listing", is_flag=True, help="List the tokens of every project.")
@click.option("--revoke", metavar="ID", help="End a token, given by its id or itself.")
def token(
    scope: Scope | None,
    ttl: str,
    name: str | None,
    grants: tuple[str, ...],
    listing: bool,
    revoke: str | None,
    project: str | None,
) -> None:
    """Issue, list or revoke the tokens that `mem serve` accepts on this home.

    A new token is printed once, and only its hash is kept. POIMEN_URL plays no part.
    """
    _refuse_a_mix()
    home = find_home()
    tokens = TokenStore(home)
    if listing:
        listed = [_shown(kept) for kept in tokens.listed()]
        output.result({"tokens": listed}, lambda _: _table(listed))
    elif revoke is not None:
        id = tokens.revoke(revoke)
        output.result({"revoked": id}, lambda _: [f"Revoked token {id}."])
    else:
        has_first = project is not None or scope or not grants
        first = [(find_project(project), scope or "write")] if has_first else []
        granted = widest_scopes([*first, *map(parse_grant, grants)])
        author = author_name(home_owner().name) if name is None else clean(name).strip()
        issued = tokens.issue(author, granted, _seconds(ttl))
        shown = _shown(issued.kept)
        fields = {"token": issued.token, **msgspec.structs.asdict(shown)}
        output.result(fields, lambda _: [issued.token])
        output.note(
            f"Issued token {shown.id} to {shown.name} for {_grants(shown)}, "
            f"until {shown.expires or 'it is revoked'}.\nThe server of {home} accepts it."
        )


def _refuse_a_mix() -> None:
    context = click.get_current_context()
    given = [
        option.opts[0]
        for option in context.command.params
        if option.name in context.params.keys() - {"project"}
        and context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    ]
    if len(given) > 1 and {"--list", "--revoke"} & set(given):
        context.fail(f"{' and '.join(given)} do not go together.")


def _seconds(ttl: str) -> float | None:
    text = ttl.strip().lower()
    if text == "never":
        return None
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd]?)", text):
        return float(match[1]) * _UNITS[match[2]]
    raise InputError("--ttl takes seconds, a time such as 90s, 30m, 12h or 30d, or never.")


def _shown(kept: StoredToken) -> _Shown:
    issued = kept.issued.isoformat(timespec="seconds")
    expires = kept.expires.isoformat(timespec="seconds") if kept.expires else None
    return _Shown(kept.id, kept.name, kept.grants, issued, expires, kept.expired)


def _grants(shown: _Shown) -> str:
    return ", ".join(f"{project}:{scope}" for project, scope in shown.grants.items())


def _table(listed: list[_Shown]) -> Iterator[str]:
    if not listed:
        yield "This home has no tokens. `mem token` issues one."
        return
    rows = [("ID", "NAME", "EXPIRES", "GRANTS")] + [
        (one.id, one.name, "expired" if one.expired else one.expires or "never", _grants(one))
        for one in listed
    ]
    yield from output.columns(rows)
