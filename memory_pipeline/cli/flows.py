"""Support for commands that can run as Prefect flows: the `--flow` option and the server."""

import os
import sys
from contextlib import AbstractContextManager

from memory_pipeline.cli import output
from memory_pipeline.cli.command import option
from memory_pipeline.config.locations import find_home, server_url
from memory_pipeline.domain.errors import InputError, ServiceError
from memory_pipeline.orchestration.address import PrefectServer, own_server, running_api

flow_option = option(
    "--flow/--no-flow",
    "Run as a Prefect flow, or directly. Default: as a flow while `poimen up` is running, but "
    "`learn` only for a folder or a URL, and without --watch.",
    default=None,
)


def should_use_flow(choice: bool | None, *, by_default: bool = True) -> bool:
    """Return whether to run as a flow: `choice`, or else `by_default` if `poimen up` is running."""
    if choice is not None:
        return choice
    home = find_home()
    # A team server does its clients' work.
    return by_default and not server_url(home) and running_api(home) is not None


def require_own_home() -> None:
    """Raise `InputError` if a team server is configured, since its clients cannot run flows."""
    if server_url(find_home()):
        raise InputError("A flow works on this machine's home, not on a server. Unset POIMEN_URL.")


def prefect_server(*, asked: bool = True) -> AbstractContextManager[str]:
    """Return a context manager that connects to a Prefect server, starting one if needed.

    Unless the user `asked` for a flow, the server is that of `poimen up`, whatever
    `PREFECT_API_URL` says.
    """
    from memory_pipeline.orchestration.flow_launcher import connected  # Loads httpx2.

    require_own_home()
    if not asked:
        output.note("Running as a flow on `poimen up`; --no-flow skips that.")
    return connected(find_home(), prefer_up=not asked, on_lost=exit_immediately)


def show_ui_address(server: PrefectServer) -> None:
    """Print the address of Prefect's UI. Only a terminal gets the sign-in link, a secret."""
    if sys.stderr.isatty() or not server.is_ours:
        output.note(f"Prefect's UI is at {server.link()}")
    elif server == own_server(find_home()):  # `poimen prefect` cannot find a temporary server.
        output.note(f"Prefect's UI is at {server.ui}; `poimen prefect` prints a link to sign in.")


def exit_immediately(error: ServiceError) -> None:
    """Print the error and exit without cleanup. The store survives that, as it does a kill."""
    if sys.stderr.isatty():
        print("\x1b[?25h", file=sys.stderr)  # The progress bars hid the cursor.
    os._exit(output.error(str(error), error.exit_status))
