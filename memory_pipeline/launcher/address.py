"""Where this home's `poimen up` is, if it is running."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from memory_pipeline.files import locked, write_whole


@contextmanager
def announcing(home: Path, api_url: str) -> Iterator[None]:
    """The lock is what says "running", so an address that a kill left behind means nothing."""
    write_whole(home / "prefect" / "up.url", api_url.encode())
    with locked(home / "prefect" / "up.lock"):
        yield


def running_api(home: Path) -> str | None:
    lock = home / "prefect" / "up.lock"
    with suppress(OSError):
        try:
            if lock.exists():
                with locked(lock, wait=False, shared=True):
                    return None
        except BlockingIOError:
            return (home / "prefect" / "up.url").read_text()
    return None
