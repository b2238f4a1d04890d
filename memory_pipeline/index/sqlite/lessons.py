"""Write lessons and their causes."""

from collections.abc import Mapping

from msgspec.json import encode
from msgspec.structs import replace

from memory_pipeline.domain.corrections import Correction
from memory_pipeline.domain.lessons import Grading, Lesson, Outcome, Reading, Sighting, Standing
from memory_pipeline.domain.rules import Tables
from memory_pipeline.index.sql.lessons import SqlLessons
from memory_pipeline.index.sqlite.database import Database
from memory_pipeline.index.triggers import add_triggers

_UNSIGNED = 0


class SqliteLessons(SqlLessons):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._database = database

    def sign(self, version: int, readings: Mapping[str, Reading]) -> None:
        run = self._database.run
        if self._database.path:
            corrections = filter(None, (grading.correction for _, grading in readings.values()))
            add_triggers(self._database.path.parent, [*map(_words_of, corrections)])
        with self._database.transaction():
            for id, (causes, grading) in readings.items():
                [(row,)] = run(
                    """UPDATE lessons SET signed = ?, causes = ?, size = ?, kind = ?, grading = ?
                    WHERE id = ? RETURNING rowid""",
                    *(version, encode(causes).decode(), len(causes)),
                    *(grading.kind, encode(grading), id),
                )
                run("DELETE FROM causes WHERE lesson = ?", row)
                for cause in causes:
                    run("INSERT INTO causes VALUES (?, ?, ?)", row, cause.key, cause.family)

    def add(self, lesson: Lesson) -> None:
        ungraded = Grading("work", lesson.fix)
        self._database.run(
            "INSERT INTO lessons VALUES (?, ?, ?, ?, '[]', 0, ?, ?, ?)",
            *(lesson.id, lesson.tool, encode(Standing(lesson)), _UNSIGNED),
            *(ungraded.kind, encode(ungraded), lesson.author),
        )

    def record(self, news: Outcome | Sighting) -> None:
        if known := self.get(news.lesson):
            self._store(known.standing.after(news))

    def amend(self, id: str, **fields: bool) -> None:
        if known := self.get(id):
            self._store(replace(known.standing, **fields))

    def set_rules(self, rules: Tables) -> None:
        self._database.run("DELETE FROM rules")
        self._database.run("INSERT INTO rules VALUES (?)", encode(rules))
        self._database.run("UPDATE lessons SET signed = ?", _UNSIGNED)

    def _store(self, standing: Standing) -> None:
        statement = "UPDATE lessons SET standing = ? WHERE id = ?"
        self._database.run(statement, encode(standing), standing.lesson.id)


def _words_of(correction: Correction) -> str:
    return " ".join([*correction.head, *correction.removed])
