"""Each system's way of use. A driver runs in that system's environment, and imports little else."""

from typing import Protocol

Notes = dict[str, str]
"""Texts by their sources."""


class Store(Protocol):
    """A driver's class `Store`, which is made from a folder."""

    def add(self, notes: Notes, vectors: list[list[float]] | None) -> None:
        """With `vectors`, the system's own model does not run."""

    def search(self, text: str, limit: int) -> list[str]:
        """The sources of the best notes."""
