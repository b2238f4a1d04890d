"""Lessons by their causes."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.json import decode

from memory_pipeline.domain.lessons import Grading, Kind, Signed, Standing
from memory_pipeline.domain.rules import Cause, Rule, rules_in
from memory_pipeline.index.sql import Sql
from memory_pipeline.index.sqlite.database import as_json

LIVE = "id NOT IN (SELECT id FROM hidden)"

# A lesson whose causes all have one of the given keys.
_WITHIN = """(rowid, size) IN (
    SELECT lesson, count(*) FROM causes
    WHERE key IN (SELECT value FROM json_each(?)) GROUP BY lesson
)"""
_LESSONS = "SELECT standing, causes, grading FROM lessons"


class SqlLessons:
    def __init__(self, database: Sql) -> None:
        self._sql = database

    def rules(self) -> tuple[Rule, ...]:
        return rules_in(decode(self._sql.value("SELECT data FROM rules") or "{}"))

    def unsigned(self, version: int, limit: int) -> list[Standing]:
        rows = self._sql.run(
            "SELECT standing FROM lessons WHERE signed < ?1 OR signed > ?1 LIMIT ?2", version, limit
        )
        return [decode(standing, type=Standing) for (standing,) in rows]

    def get(self, id: str) -> Signed | None:
        return next(iter(self._select("id = ?", id)), None)

    def all(self) -> Iterator[Signed]:
        return _signed(self._sql.stream(f"{_LESSONS} ORDER BY rowid"))

    def live(self, tool: str | None = None) -> list[Signed]:
        return self._select(f"(tool = ?1 OR ?1 IS NULL) AND {LIVE} ORDER BY rowid DESC", tool)

    def of_kinds(self, kinds: Sequence[Kind], *, hidden: bool = False) -> list[Signed]:
        condition = (
            f"kind IN (SELECT value FROM json_each(?)) AND (? OR {LIVE}) ORDER BY rowid DESC"
        )
        return self._select(condition, as_json(kinds), hidden)

    def within(self, keys: Sequence[str], *, hidden: bool = False) -> list[Signed]:
        condition = f"{_WITHIN} AND (? OR {LIVE}) ORDER BY rowid DESC"
        return self._select(condition, as_json(keys), hidden)

    def akin(self, families: Sequence[str], limit: int) -> list[Signed]:
        condition = f"""rowid IN (
            SELECT lesson FROM causes WHERE family IN (SELECT value FROM json_each(?))
        ) AND {LIVE} ORDER BY rowid DESC LIMIT ?"""
        return self._select(condition, as_json(families), limit)

    def has_other_author(self, name: str) -> bool:
        statement = "SELECT 1 FROM lessons WHERE author < ?1 OR author > ?1 LIMIT 1"
        return bool(self._sql.value(statement, name))

    def problems(self) -> list[str]:
        stated = {
            (row, cause.key, cause.family)
            for row, causes in self._sql.stream("SELECT rowid, causes FROM lessons")
            for cause in decode(causes, type=tuple[Cause, ...])
        }
        filed = set(self._sql.stream("SELECT lesson, key, family FROM causes"))
        wrong = {row for row, _, _ in stated ^ filed}
        return [f"{len(wrong)} lessons are not filed under their causes"] if wrong else []

    def _select(self, condition: str, *values: object) -> list[Signed]:
        return list(_signed(self._sql.run(f"{_LESSONS} WHERE {condition}", *values)))


def _signed(rows: Iterable[tuple[bytes, str, bytes]]) -> Iterator[Signed]:
    for standing, causes, grading in rows:
        yield Signed(
            decode(standing, type=Standing),
            decode(causes, type=tuple[Cause, ...]),
            decode(grading, type=Grading),
        )
