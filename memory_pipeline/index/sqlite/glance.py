"""Read the table of signatures as it stands: no lock, no catching up, and little to import."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memory_pipeline.index.sqlite.database import FORMAT, Database, as_json, live_path
from memory_pipeline.records.rules import Rule, rules_in

LIVE = "id NOT IN (SELECT id FROM hidden)"
WITHIN = """(rowid, size) IN (
    SELECT lesson, count(*) FROM causes
    WHERE key IN (SELECT value FROM json_each(?)) GROUP BY lesson
)"""
"""A lesson whose causes all have one of the given keys."""

_WAIT_SECONDS = 0.3


class Glance:
    def __init__(self, database: Database) -> None:
        self._database = database

    @classmethod
    def at(cls, folder: Path) -> "Glance | None":
        """`None` if the folder has no index of this format."""
        database = Database(path, wait=_WAIT_SECONDS) if (path := live_path(folder)) else None
        return (
            cls(database) if database and database.value("PRAGMA user_version") == FORMAT else None
        )

    def rules(self) -> tuple[Rule, ...]:
        return rules_in(json.loads(self._database.value("SELECT data FROM rules") or "{}"))

    def exact(self, keys: Sequence[str]) -> list[tuple[tuple[str, ...], float, dict[str, Any]]]:
        """The sorted keys, the confidence and the fields of each matching lesson, newest first."""
        rows = self._database.run(
            f"SELECT causes, confidence, standing FROM lessons WHERE {WITHIN} AND {LIVE} "
            "ORDER BY rowid DESC",
            as_json(keys),
        )
        return [
            (
                tuple(sorted(key for key, *_ in json.loads(causes))),
                trust,
                json.loads(data)["lesson"],
            )
            for causes, trust, data in rows
        ]
