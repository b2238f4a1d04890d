"""Do two things at once. `concurrent.futures` would add its imports to every fresh search."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def alongside(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Do some work in another thread, which has ended when the block has.

    After the block, the function that was given returns the work's result, or raises its error.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:  # noqa: BLE001 - raised again by `outcome`
            errors.append(error)

    def outcome() -> T:
        if errors:
            raise errors.pop()
        return results[0]

    (thread := threading.Thread(target=run)).start()
    try:
        yield outcome
    finally:
        thread.join()
