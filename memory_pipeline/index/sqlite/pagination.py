"""Paginated lists of records, documents and lessons. Paging by key keeps late pages cheap."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from memory_pipeline.index import Filter
from memory_pipeline.index.sql_queries import LIVE, as_json
from memory_pipeline.index.sqlite.database import Database

T = TypeVar("T")
U = TypeVar("U")

PAGE_SIZE = 25

_MAX_PATTERN = 1000
_first = itemgetter(0)
_IS_LIVE = "record NOT IN (SELECT id FROM hidden)"


class PageCursor(NamedTuple):
    """The key that a page comes after or before. An empty cursor means the first page."""

    after: str = ""
    before: str = ""


class Listing(NamedTuple, Generic[T]):
    """One page of items, with cursors for the pages around it."""

    items: list[T]
    previous: PageCursor | None = None
    next: PageCursor | None = None

    def map(self, change: Callable[[T], U]) -> "Listing[U]":
        return Listing([change(item) for item in self.items], self.previous, self.next)


class Paginator:
    def __init__(self, database: Database) -> None:
        self._database = database

    def occurrences(self, only: Filter, cursor: PageCursor) -> Listing[tuple[str, str, int]]:
        """List live occurrences as (record id, document key, first line), newest first."""
        rows = f"""record, document, first_line FROM occurrences
            WHERE level IN (SELECT value FROM json_each(?))
            {"AND instr(tags, ?) " * len(only.tags)} AND {_IS_LIVE}"""
        tags = (as_json([tag])[1:-1] for tag in only.tags)
        return self._page(rows, "rowid", cursor, as_json(only.levels), *tags)

    def hidden_records(self, cursor: PageCursor) -> Listing[str]:
        """List the ids of forgotten, superseded and purged records, not lessons, latest first."""
        rows = "id FROM hidden WHERE id NOT IN (SELECT id FROM lessons)"
        return self._page(rows, "rowid", cursor).map(_first)

    def documents(self, words: str, cursor: PageCursor) -> Listing[str]:
        """List the keys of documents with a live record whose source or title has `words`."""
        # SQLite's `lower` handles only ASCII. A GLOB pattern handles every letter, but is slower.
        test, wanted = (
            ("instr(lower(source || ' ' || title), lower(?))", words)
            if words.isascii()
            else ("source || ' ' || title GLOB ?", _case_insensitive_glob(words))
        )
        rows = f"""key FROM documents WHERE EXISTS (
            SELECT 1 FROM occurrences WHERE document = key AND {_IS_LIVE} AND {test}
        )"""
        return self._page(rows, "key", cursor, wanted, descending=False).map(_first)

    def lessons(
        self, tool: str, kinds: Sequence[str], cursor: PageCursor, *, live: bool
    ) -> Listing[str]:
        """List the ids of either the live or the hidden lessons, newest first."""
        rows = f"""id FROM lessons WHERE ? IN ('', tool) AND ({LIVE}) = ?
            AND +kind IN (SELECT value FROM json_each(?))"""
        return self._page(rows, "rowid", cursor, tool, live, as_json(kinds)).map(_first)

    def tools(self) -> list[str]:
        rows = self._database.run("SELECT DISTINCT tool FROM lessons WHERE tool > '' ORDER BY 1")
        return list(map(_first, rows))

    def _page(
        self, rows: str, key: str, cursor: PageCursor, *values: object, descending: bool = True
    ) -> Listing[Any]:
        edge, backwards = cursor.before or cursor.after, bool(cursor.before)
        beyond, order = ("<", "DESC") if descending != backwards else (">", "ASC")
        found = self._database.run(
            f"""SELECT {key}, {rows} {f"AND {key} {beyond} ?" if edge else ""}
            ORDER BY {key} {order} LIMIT {PAGE_SIZE + 1}""",
            *values,
            *filter(None, [edge]),
        )
        if not found:  # The rows past the cursor may have been deleted since.
            return Listing([], PageCursor() if edge else None)
        has_more, found = len(found) > PAGE_SIZE, found[:PAGE_SIZE][:: -1 if backwards else 1]
        has_previous, has_next = (has_more, True) if backwards else (bool(edge), has_more)
        return Listing(
            [row[1:] for row in found],
            PageCursor(before=str(found[0][0])) if has_previous else None,
            PageCursor(after=str(found[-1][0])) if has_next else None,
        )


def _case_insensitive_glob(words: str) -> str:
    """Return a GLOB pattern for any text that contains `words`, ignoring case."""

    def character_class(letter: str) -> str:
        cases = {case for case in (letter, letter.lower(), letter.upper()) if len(case) == 1}
        return f"[{''.join(cases)}]" if len(cases) > 1 or letter in "*?[" else letter

    return f"*{''.join(map(character_class, words[:_MAX_PATTERN]))}*"
