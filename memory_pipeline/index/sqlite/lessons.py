"""Lessons by their causes."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.json import decode, encode

from memory_pipeline.index.sqlite.database import Database, as_json
from memory_pipeline.index.sqlite.glance import LIVE, WITHIN, Glance
from memory_pipeline.records.lessons import Lesson, Outcome, Signed, Standing
from memory_pipeline.records.rules import Cause, Rule, Tables

_UNSIGNED = 0


class SqliteLessons:
    def __init__(self, database: Database) -> None:
        self._database = database

    def rules(self) -> tuple[Rule, ...]:
        return Glance(self._database).rules()

    def unsigned(self, version: int, limit: int) -> list[Standing]:
        rows = self._database.run(
            "SELECT standing FROM lessons WHERE signed < ?1 OR signed > ?1 LIMIT ?2", version, limit
        )
        return [decode(standing, type=Standing) for (standing,) in rows]

    def sign(self, version: int, causes: Mapping[str, Sequence[Cause]]) -> None:
        run = self._database.run
        with self._database.transaction():
            for id, found in causes.items():
                [(row,)] = run(
                    """UPDATE lessons SET signed = ?, causes = ?, size = ?
                    WHERE id = ? RETURNING rowid""",
                    *(version, encode(found).decode(), len(found), id),
                )
                run("DELETE FROM causes WHERE lesson = ?", row)
                for cause in found:
                    run("INSERT INTO causes VALUES (?, ?, ?)", row, cause.key, cause.family)

    def get(self, id: str) -> Signed | None:
        return next(iter(list(self._select("id = ?", id))), None)

    def all(self) -> Iterator[Signed]:
        return self._select("true ORDER BY rowid")

    def live(self, tool: str | None = None) -> list[Signed]:
        return list(self._select(f"(?1 IS NULL OR tool = ?1) AND {LIVE} ORDER BY rowid DESC", tool))

    def within(self, keys: Sequence[str], *, hidden: bool = False) -> list[Signed]:
        condition = f"{WITHIN} AND (? OR {LIVE}) ORDER BY rowid DESC"
        return list(self._select(condition, as_json(keys), hidden))

    def akin(self, families: Sequence[str], limit: int) -> list[Signed]:
        condition = f"""rowid IN (
            SELECT lesson FROM causes WHERE family IN (SELECT value FROM json_each(?))
        ) AND {LIVE} ORDER BY rowid DESC LIMIT ?"""
        return list(self._select(condition, as_json(families), limit))

    def add(self, lesson: Lesson) -> None:
        standing = Standing(lesson)
        row = (lesson.id, lesson.tool, encode(standing), _UNSIGNED, standing.confidence)
        self._database.run("INSERT INTO lessons VALUES (?, ?, ?, ?, '[]', 0, ?)", *row)

    def record(self, outcome: Outcome) -> None:
        if known := self.get(outcome.lesson):
            standing = known.standing.after(outcome)
            self._database.run(
                "UPDATE lessons SET standing = ?, confidence = ? WHERE id = ?",
                *(encode(standing), standing.confidence, outcome.lesson),
            )

    def set_rules(self, rules: Tables) -> None:
        self._database.run("DELETE FROM rules")
        self._database.run("INSERT INTO rules VALUES (?)", encode(rules))
        self._database.run("UPDATE lessons SET signed = ?", _UNSIGNED)

    def count_misfiled(self) -> int:
        """How many lessons the table of causes disagrees with."""
        stated = """SELECT lessons.rowid AS lesson, json_extract(value, '$[0]'),
            json_extract(value, '$[1]') FROM lessons, json_each(causes)"""
        filed = "SELECT * FROM causes"
        statement = f"""SELECT count(DISTINCT lesson) FROM (
            SELECT * FROM ({stated} EXCEPT {filed}) UNION SELECT * FROM ({filed} EXCEPT {stated})
        )"""
        return int(self._database.value(statement))

    def _select(self, condition: str, *values: object) -> Iterator[Signed]:
        statement = f"SELECT standing, causes FROM lessons WHERE {condition}"
        for standing, causes in self._database.stream(statement, *values):
            yield Signed(decode(standing, type=Standing), decode(causes, type=tuple[Cause, ...]))
