"""Look-ups by name."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import msgspec

from memory_pipeline.domain.fold import Record
from memory_pipeline.domain.knowledge import Document, Hidden, Occurrence, Root, sha256
from memory_pipeline.index import Change, Stored
from memory_pipeline.index.sql import Sql

_OCCURRENCE = "record, document, source, title, level, tags, first_line, last_line"


class SqlCatalog:
    def __init__(self, database: Sql) -> None:
        self._database = database

    def record(self, id: str) -> Stored | None:
        statement = "SELECT text, why FROM texts LEFT JOIN hidden USING (id) WHERE id = ?"
        for text, why in self._database.run(statement, id):
            rows = self._database.run(f"SELECT {_OCCURRENCE} FROM occurrences WHERE record = ?", id)
            return Stored(text, why, _occurrences(rows))
        return None

    def hidden(self, id: str) -> Hidden | None:
        why: Hidden | None = self._database.value("SELECT why FROM hidden WHERE id = ?", id)
        return why

    def has_text(self, id: str) -> bool:
        return bool(self._database.run("SELECT 1 FROM texts WHERE id = ?", id))

    def live_records(self) -> Iterator[Record]:
        rows = self._database.stream(
            f"""SELECT id, text, {_OCCURRENCE} FROM texts JOIN occurrences ON record = id
            WHERE id NOT IN (SELECT id FROM hidden) ORDER BY id"""
        )
        for (id, text), places in groupby(rows, lambda row: row[:2]):
            yield Record(id, text, tuple(_occurrences(place[2:] for place in places)))

    def count_live_records(self) -> int:
        return int(self._database.value("SELECT count(DISTINCT record) FROM passages"))

    def resolve(self, prefix: str) -> dict[str, list[str]]:
        notes = self._database.run(
            """SELECT digest, data FROM documents WHERE key IN (
                SELECT min(key) FROM documents WHERE path IS NULL
                AND digest >= ?1 AND digest < ?1 || 'g' GROUP BY digest ORDER BY digest LIMIT 5
            ) ORDER BY digest""",
            prefix,
        )
        records = self._database.run(
            "SELECT id, text FROM texts WHERE id >= ?1 AND id < ?1 || 'g' ORDER BY id LIMIT 5",
            prefix,
        )
        found = {digest: _document(data).record_ids() for digest, data in notes}
        found |= {sha256(text): [id] for id, text in records}
        purged = self._database.run(
            "SELECT id FROM hidden WHERE why = 'purged' AND id >= ?1 AND id < ?1 || 'g' LIMIT 5",
            prefix,
        )
        return found or {id: [] for (id,) in purged}

    def history(self, id: str) -> list[Change]:
        statement = """SELECT seq, time, event, detail, author FROM history
            WHERE record = ? ORDER BY rowid"""
        return [Change(*row) for row in self._database.run(statement, id)]

    def document(self, key: str) -> Document | None:
        data = self._database.value("SELECT data FROM documents WHERE key = ?", key)
        return _document(data) if data else None

    def notes(self, id: str) -> list[Document]:
        """Return the added notes that have an id, each with its own labels."""
        statement = """SELECT data FROM documents
            WHERE path IS NULL AND digest >= ?1 AND digest < ?1 || 'g' ORDER BY key"""
        return [_document(data) for (data,) in self._database.run(statement, id)] if id else []

    def has_file(self, source: str) -> bool:
        return bool(
            self._database.run("SELECT 1 FROM occurrences WHERE source = ? LIMIT 1", source)
        )

    def superseded(self) -> list[str]:
        rows = self._database.run("SELECT id FROM hidden WHERE why = 'superseded' ORDER BY id")
        return [id for (id,) in rows]

    def documents(self) -> Iterator[Document]:
        for (data,) in self._database.stream("SELECT data FROM documents ORDER BY key"):
            yield _document(data)

    def files_within(self, key: str, path: str) -> set[str]:
        # "0" is the character after "/".
        statement = """SELECT key FROM documents WHERE path IS NOT NULL
            AND {0} >= ?1 AND {0} < ?1 || '0' AND ({0} = ?1 OR {0} >= ?1 || '/')"""
        return {
            found
            for column, name in (("key", key), ("path", path))
            for (found,) in self._database.run(statement.format(column), name.rstrip("/"))
        }

    def roots(self) -> list[Root]:
        rows = self._database.run("SELECT data FROM roots ORDER BY key")
        return [msgspec.json.decode(data, type=Root) for (data,) in rows]


def _occurrences(rows: Iterable[Any]) -> list[Occurrence]:
    return sorted(
        Occurrence(id, key, source, title, level, tuple(msgspec.json.decode(tags)), (first, last))
        for id, key, source, title, level, tags, first, last in rows
    )


def _document(data: bytes) -> Document:
    return msgspec.json.decode(data, type=Document)
