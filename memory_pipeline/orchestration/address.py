"""Find the address and credential of the Prefect server that a home uses.

A running process announces its address in a private file, and holds a lock on it, so a file that a
kill left behind is ignored. Each start writes a new file, so a reader sees the lock and the content
of the same process.
"""

import fcntl
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.system.files import atomic_writer

HOST = "127.0.0.1"
SIGN_IN_PATH = "/poimen-sign-in"


class PrefectServer(NamedTuple):
    """A Prefect server's address. Only a server that Poimen started has more than `api`."""

    api: str
    auth_string: str = ""
    link_key: str = ""
    folder: str = ""
    """The server's `PREFECT_HOME`."""

    def __repr__(self) -> str:
        return f"Server({self.public_api!r})"

    @property
    def is_ours(self) -> bool:
        return bool(self.folder)

    @property
    def public_api(self) -> str:
        """The API's address without a password that the user may have put in it."""
        scheme, slashes, rest = self.api.partition("://")
        authority, slash, path = rest.partition("/")
        return f"{scheme}{slashes}{authority.rpartition('@')[2]}{slash}{path}"

    @property
    def ui(self) -> str:
        return self.public_api.rstrip("/").removesuffix("/api")

    def link(self, ui: str = "") -> str:
        """Return a link that opens the UI signed in, at its own address or at a proxy's."""
        base = ui or self.ui
        return f"{base}{SIGN_IN_PATH}?key={self.link_key}" if self.is_ours else base


@contextmanager
def _announced(path: Path, content: Mapping[str, object]) -> Iterator[None]:
    """Publish content in a locked file for the duration of the block."""
    with ExitStack() as held:
        with disk_faults(), atomic_writer(path, durable=False) as draft:
            draft.write(json.dumps(content).encode())
            held.callback(os.close, descriptor := os.dup(draft.fileno()))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):  # Not a newer process's.
                    path.unlink()


def _read_announcement(path: Path) -> dict[str, Any] | None:
    """Return what a running process has published, or `None` if there is no such process."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return dict(json.load(file))
    return None


def _wait_for_withdrawal(path: Path, content: Mapping[str, object]) -> None:
    """Block until the process that published this content has ended."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        if json.load(file) == content:
            fcntl.flock(file, fcntl.LOCK_SH)


def home_id(home: Path) -> str:
    """Return a short hash of the host name and the path of Poimen's home folder."""
    return sha256(os.fsencode(f"{os.uname().nodename}:{home}")).hexdigest()[:12]


def announcing_server(server: PrefectServer) -> AbstractContextManager[None]:
    """Publish a server's address and credential for the duration of the block."""
    return _announced(Path(server.folder, "server.json"), server._asdict())


def announcing_up(home: Path, server: PrefectServer) -> AbstractContextManager[None]:
    """Publish that `poimen up` is running with this server, for the duration of the block."""
    content = {"api": server.api, "is_ours": server.is_ours}
    return _announced(home / "prefect" / "up.json", content)


def own_server(home: Path) -> PrefectServer | None:
    """Return the running Prefect server that Poimen started for this home, or `None`."""
    content = _read_announcement(home / "prefect" / "server.json")
    return PrefectServer(**content) if content else None


def up_server(home: Path) -> PrefectServer | None:
    """Return the server of this home's `poimen up`, if both are running."""
    if not (up := _read_announcement(home / "prefect" / "up.json")):
        return None
    return own_server(home) if up["is_ours"] else PrefectServer(up["api"])


def running_api(home: Path) -> str | None:
    return server.api if (server := up_server(home)) else None


def named_server(home: Path) -> PrefectServer | None:
    """Return the server at `PREFECT_API_URL`, with our credential only if it is this home's."""
    if not (api := os.environ.get("PREFECT_API_URL")):
        return None
    ours = own_server(home)
    spellings = {ours.api, ours.api.replace(HOST, "localhost")} if ours else set()
    return ours if api.rstrip("/") in spellings else PrefectServer(api)


def when_stopped(server: PrefectServer, act: Callable[[], object]) -> None:
    """Call `act` from another thread as soon as a server that Poimen started has ended."""
    # Any process may listen on its port from then on, so its clients must not retry.

    def watch() -> None:
        _wait_for_withdrawal(Path(server.folder, "server.json"), server._asdict())
        act()

    if server.is_ours:
        threading.Thread(target=watch, daemon=True).start()
