"""The queries that SQLite and PostgreSQL share: both hold these tables under the same names."""

from collections.abc import Iterator
from typing import Any, Protocol


class Sql(Protocol):
    """Runs statements with SQLite's placeholders. A list is one parameter, for `json_each`."""

    def run(self, statement: str, *values: object) -> list[Any]: ...

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or `None`."""

    def stream(self, statement: str, *values: object) -> Iterator[Any]:
        """As `run`, for more rows than should be held at once."""
