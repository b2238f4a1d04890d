"""A driver for each system. It runs in that system's environment, and imports little else."""

from typing import Protocol

Notes = dict[str, str]
"""Texts by their sources."""


class Store(Protocol):
    """The interface of each driver's `Store` class, whose constructor takes a folder."""

    def add(self, notes: Notes, vectors: list[list[float]] | None) -> None:
        """Store notes. If `vectors` are given, the system's own model does not run."""

    def search(self, text: str, limit: int) -> list[str]:
        """Return the sources of the best notes."""
