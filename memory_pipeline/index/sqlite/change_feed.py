"""The rows that have changed since a log position, for updating PostgreSQL and OpenSearch.

The feed depends only on the log, so a rebuilt index can still update an old replica.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from msgspec.json import decode

from memory_pipeline.domain.records import sha256
from memory_pipeline.index.sql_queries import as_json
from memory_pipeline.index.sqlite.database import Database
from memory_pipeline.log import START, LogEntry, Position

ChangeKind = Literal["id", "document", "passage", "root", "rules"]
"""What changed. `id` covers all the rows of a record, a long note or a lesson."""

_CHAIN_DIGITS = 16


class PassageRow(NamedTuple):
    id: str
    record: str
    title: str
    key: str
    terms: str
    labels: list[dict[str, Any]]
    """The level and tags of each of the passage's occurrences. A filter must admit one of them."""


def passage_id(record: str, title: str) -> str:
    """Return a passage's id, which is the same in SQLite, PostgreSQL and OpenSearch."""
    return f"{record}-{sha256(title)[:16]}"


def record_of(passage_id: str) -> str:
    return passage_id.rpartition("-")[0]


class ChangeFeed:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, entry: LogEntry, kind: ChangeKind, name: str = "") -> None:
        """Record that a log entry changed the named item."""
        self._database.run("REPLACE INTO changes VALUES (?, ?, ?)", kind, name, entry.seq)

    def note_applied(self, entry: LogEntry) -> None:
        row = (entry.seq, entry.chain[:_CHAIN_DIGITS])
        self._database.run("INSERT INTO chains VALUES (?, ?)", *row)

    def has_passed(self, position: Position) -> bool:
        """Return whether the index has applied the log entry at this position."""
        chain = self._database.value("SELECT chain FROM chains WHERE seq = ?", position.seq)
        return position == START or chain == position.chain[:_CHAIN_DIGITS]

    def since(self, position: Position, kind: ChangeKind) -> list[str]:
        """Return the names of the items of one kind that changed after a log position."""
        statement = "SELECT name FROM changes INDEXED BY changes_by_seq WHERE seq > ? AND kind = ?"
        return [name for (name,) in self._database.run(statement, position.seq, kind)]

    def passages(self, ids: Sequence[str] | None = None) -> Iterator[PassageRow]:
        """Yield the live passages that have these ids, or all live passages."""
        wanted = set(ids or ())
        chosen = "" if ids is None else "WHERE p.record IN (SELECT value FROM json_each(?))"
        rows = self._database.stream(
            f"""SELECT p.record, p.title, p.key, lexicon.terms, level, tags FROM passages AS p
            CROSS JOIN lexicon ON lexicon.rowid = p.id
            CROSS JOIN occurrences AS o ON o.record = p.record AND o.title = p.title
            {chosen} ORDER BY p.record, p.title""",
            *([] if ids is None else [as_json([*map(record_of, wanted)])]),
        )
        for (record, title, key, terms), places in groupby(rows, lambda row: row[:4]):
            id = passage_id(record, title)
            if ids is None or id in wanted:
                distinct = sorted({place[4:] for place in places})
                labels = [{"level": level, "tags": decode(tags)} for level, tags in distinct]
                yield PassageRow(id, record, title, key, terms, labels)
