"""A page of a list. It starts from a key, so the last costs as much as the first."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")

PAGE = 25


class Cursor(NamedTuple):
    """Where a page starts, or where it ends. With neither, it is the first."""

    after: str = ""
    before: str = ""


class Listing(NamedTuple, Generic[T]):
    items: list[T]
    previous: Cursor | None = None
    next: Cursor | None = None

    def map(self, change: Callable[[T], U]) -> "Listing[U]":
        return Listing([change(item) for item in self.items], self.previous, self.next)
