"""Support for commands that can run as Prefect flows: the `--flow` option and the server."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager

from memory_pipeline.cli import output
from memory_pipeline.cli.command import option
from memory_pipeline.config.locations import find_home, server_url
from memory_pipeline.domain.errors import InputError, ServiceError
from memory_pipeline.memory.results import Learned, Rebuilt
from memory_pipeline.orchestration.address import PrefectServer, own_server, running_api

flow_option = option(
    "--flow/--no-flow",
    "Run as a Prefect flow, or directly. Default: as a flow while `poimen up` is running, but "
    "`learn` only for a folder or a URL, and without --watch.",
    default=None,
)


def should_use_flow(choice: bool | None, *, by_default: bool = True) -> bool:
    """Return whether to run as a flow: as `--flow` chose, or else if `poimen up` is running.

    A client of a team server never does so by default, since the server does its work.
    """
    if choice is not None:
        return choice
    home = find_home()
    return by_default and not server_url(home) and running_api(home) is not None


def require_own_home() -> None:
    """Raise `InputError` if this home is a client of a team server, and so cannot run flows."""
    if server_url(find_home()):
        raise InputError("A flow works on this machine's home, not on a server. Unset POIMEN_URL.")


def prefect_server(*, asked: bool = True) -> AbstractContextManager[str]:
    """Return a context manager that connects to a Prefect server, starting one if needed.

    Unless the user `asked` for a flow, the server is that of `poimen up`, whatever
    `PREFECT_API_URL` says.
    """
    # Imported late: it loads the workflow engine and YAML, which only a flow needs.
    from memory_pipeline.orchestration.flow_launcher import connected

    require_own_home()
    if not asked:
        output.note("Running as a flow on `poimen up`; --no-flow skips that.")
    return connected(find_home(), prefer_up=not asked, on_lost=exit_immediately)


def show_ui_address(server: PrefectServer) -> None:
    """Print the address of Prefect's UI. The sign-in link is a secret, so only a terminal gets it."""
    if sys.stderr.isatty() or not server.is_ours:
        output.note(f"Prefect's UI is at {server.link()}")
    elif server == own_server(find_home()):  # `poimen prefect` cannot find a temporary server.
        output.note(f"Prefect's UI is at {server.ui}; `poimen prefect` prints a link to sign in.")


def run_ingest(
    project: str,
    paths: Sequence[str],
    level: str | None = None,
    chunk_size: int | None = None,
    code: bool = False,
    force: bool = False,
) -> Learned:
    """Learn paths through the `ingest` flow, and return what `Memory.learn` would."""
    from memory_pipeline.memory.ingest.roots import parse_roots
    from memory_pipeline.orchestration.flow_launcher import run_flow
    from memory_pipeline.sources.locations import is_url

    roots = [root for _, root in parse_roots(paths, level, chunk_size)]
    # A URL is stored decoded, and must not be decoded twice.
    flow_paths = [
        path if is_url(path) else root.path for path, root in zip(paths, roots, strict=True)
    ]
    options = {"project": project, "level": roots[0].level, "chunk_size": chunk_size, "code": code}
    learned: Learned = run_flow("ingest", paths=flow_paths, force=force, **options)
    return learned


def run_rebuild(project: str, *, dry_run: bool = False, verify_parity: bool = False) -> Rebuilt:
    """Rebuild the index through the `rebuild` flow, and return what `Memory.rebuild` would."""
    from memory_pipeline.memory.admin.rebuild import ParityError
    from memory_pipeline.orchestration.flow_launcher import run_flow

    try:
        report: Rebuilt = run_flow(
            "rebuild", project=project, dry_run=dry_run, verify_parity=verify_parity
        )
    except ParityError as error:
        return error.report
    return report


def exit_immediately(error: ServiceError) -> None:
    """Print the error and exit without cleanup. The store survives that, as it does a kill."""
    if sys.stderr.isatty():
        print("\x1b[?25h", file=sys.stderr)  # The progress bars hid the cursor.
    os._exit(output.error(str(error), error.exit_status))
