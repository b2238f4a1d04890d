"""Long stages say how far they are; a terminal or a flow may listen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

Listener = Callable[[str, int, int], None]
"""Called with a stage's name, the items that it has done, and their total."""

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def report(stage: str, done: int, total: int) -> None:
    for listener in _listeners.get():
        listener(stage, done, total)


def tracked(stage: str, items: Sequence[T]) -> Iterator[T]:
    """The items, each reported once the caller has dealt with it."""
    for done, item in enumerate(items, 1):
        yield item
        report(stage, done, len(items))


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Work in steps of bounded size. (`itertools.batched` needs Python 3.12.)"""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


@contextmanager
def repeating(look: Callable[[], object], seconds: float) -> Iterator[None]:
    """Call a function now and then from another thread, while the block runs."""
    import threading

    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(seconds):
            look()

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        thread.join(5)  # One that is in native code when Python exits aborts the process.
