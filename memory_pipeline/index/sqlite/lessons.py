"""Write lessons and their causes."""

from collections.abc import Mapping, Sequence

from msgspec.json import encode

from memory_pipeline.index.sql.lessons import SqlLessons
from memory_pipeline.index.sqlite.database import Database
from memory_pipeline.records.lessons import Lesson, Outcome, Standing
from memory_pipeline.records.rules import Cause, Tables

_UNSIGNED = 0


class SqliteLessons(SqlLessons):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._database = database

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
