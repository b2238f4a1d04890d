"""Run `learn` and `rebuild` as flows. They return what the direct calls do."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager

import click

from memory_pipeline.cli import output
from memory_pipeline.config.locations import find_home, server_url
from memory_pipeline.domain.errors import InputError, ServiceError
from memory_pipeline.memory.results import Learned, Rebuilt
from memory_pipeline.orchestration.address import PrefectServer, own_server, running_api

flow_option = click.option(
    "--flow/--no-flow",
    default=None,
    help="Run as a Prefect flow. Default: while `poimen up` is running.",
)


def is_wanted(choice: bool | None, *, by_default: bool = True) -> bool:
    """`--flow` or `--no-flow` decides, or else whether `poimen up` is running.

    A client's work is the server's, whatever runs on this machine.
    """
    if choice is not None:
        return choice
    home = find_home()
    return by_default and not server_url(home) and running_api(home) is not None


def require_own_home() -> None:
    if server_url(find_home()):
        raise InputError("A flow works on this machine's home, not on a server. Unset POIMEN_URL.")


def prefect_server(*, asked: bool = True) -> AbstractContextManager[str]:
    """Unless a flow was asked for, it goes to `poimen up`, whatever `PREFECT_API_URL` says."""
    from memory_pipeline.orchestration.flow_launcher import connected

    require_own_home()
    if not asked:
        output.note("Running as a flow on `poimen up`; --no-flow skips that.")
    return connected(find_home(), prefer_up=not asked, on_lost=abandon)


def point_to_ui(server: PrefectServer) -> None:
    """Say where the UI is. Only a terminal is given the link, which is as good as a password."""
    if sys.stderr.isatty() or not server.is_ours:
        output.note(f"Prefect's UI is at {server.link()}")
    elif server == own_server(find_home()):  # A scratch server is not found by that command.
        output.note(f"Prefect's UI is at {server.ui}; `poimen prefect` prints a link to sign in.")


def run_ingest(
    project: str,
    paths: Sequence[str],
    level: str | None = None,
    chunk_size: int | None = None,
    code: bool = False,
    force: bool = False,
) -> Learned:
    from memory_pipeline.memory.ingest.roots import parse_roots
    from memory_pipeline.orchestration.flow_launcher import run_flow
    from memory_pipeline.sources.locations import is_url

    roots = [root for _, root in parse_roots(paths, level, chunk_size)]
    # A URL is stored decoded, and must not be decoded twice.
    given = [path if is_url(path) else root.path for path, root in zip(paths, roots, strict=True)]
    options = {"project": project, "level": roots[0].level, "chunk_size": chunk_size, "code": code}
    learned: Learned = run_flow("ingest", paths=given, force=force, **options)
    return learned


def run_rebuild(project: str, *, dry_run: bool = False, verify_parity: bool = False) -> Rebuilt:
    from memory_pipeline.memory.admin.rebuild import ParityError
    from memory_pipeline.orchestration.flow_launcher import run_flow

    try:
        report: Rebuilt = run_flow(
            "rebuild", project=project, dry_run=dry_run, verify_parity=verify_parity
        )
    except ParityError as error:
        return error.report
    return report


def abandon(error: ServiceError) -> None:
    """End at once, as a kill would: the store is built for that."""
    if sys.stderr.isatty():
        print("\x1b[?25h", file=sys.stderr)  # The progress bars hid the cursor.
    os._exit(output.error(str(error), error.exit_status))
