"""Read the lessons that apply in a project: its own, those of `global`, and other projects'.

Indexes are read as they are and never updated here, so a fault in another project blocks nothing.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Self

from memory_pipeline.config.locations import home_owner, is_cache
from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import StoreError
from memory_pipeline.domain.lesson_confidence import SignedLesson
from memory_pipeline.domain.lessons import ADVICE
from memory_pipeline.index.correction_triggers import triggered_folders
from memory_pipeline.index.sql_queries import SqlLessons
from memory_pipeline.index.sqlite.folder import IndexFolder
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.failure import Failure, digest
from memory_pipeline.signatures.tool_rules import RULES
from memory_pipeline.system.text import clean, stored_path

Query = Callable[[SqlLessons], list[SignedLesson]]

_BUSY_SECONDS = 0.3


class ProjectLesson(NamedTuple):
    """A lesson, with the project that stores it."""

    project: str
    signed: SignedLesson
    is_foreign: bool = False
    """Whether the lesson comes from another of the user's projects."""

    @property
    def id(self) -> str:
        return self.signed.lesson.id

    @property
    def fix(self) -> str:
        """Return the fix, in its portable wording if the lesson comes from another project."""
        grading = self.signed.grading
        return (self.is_foreign and grading.portable_fix) or grading.fix

    def lacks_a_file(self, checkout: str | None) -> bool:
        """Return whether a file that the fix needs is missing, which makes the lesson stale.

        The file is sought in `checkout`; for another project's lesson, or with no checkout, where
        the lesson was learned.
        """
        if not (lesson := self.signed.lesson).needs:
            return False
        top = Path(stored_path(checkout if checkout and not self.is_foreign else lesson.checkout))
        return top.is_dir() and not all((top / stored_path(name)).exists() for name in lesson.needs)


class LessonReader:
    """Reads a project's lessons, and those that the user's other projects share with it.

    `home` may be a client's cache. Other projects are read only for the owner of a home, and never
    in a cache.
    """

    def __init__(
        self,
        home: Path,
        project: str,
        on_fault: Callable[[Exception], object] = lambda _: None,
        *,
        is_owner: bool = True,
        reads_global: bool = True,
    ) -> None:
        self.project, self._home, self._on_fault = project, home, on_fault
        self._own = list(dict.fromkeys([project, GLOBAL] if reads_global else [project]))
        self._may_share = is_owner and not is_cache(home)

    @classmethod
    def of(cls, store: Store) -> Self:
        is_owner = store.caller.id == home_owner().id
        home, reads_global = store.folder("index").parent.parent, store.caller.may("read", GLOBAL)
        return cls(home, store.project, is_owner=is_owner, reads_global=reads_global)

    def for_error(self, failure: Failure, *, only_foreign: bool = False) -> list[ProjectLesson]:
        """Return the lessons whose causes all occur in a failure's output."""

        def exact(index: SqlLessons) -> list[SignedLesson]:
            rules = index.rules()
            causes = (Failure(failure.text, (*rules, *RULES)) if rules else failure).causes
            return index.with_cause_keys([cause.key for cause in causes if not cause.vague])

        return [*([] if only_foreign else self._local(exact)), *self._foreign(exact)]

    def for_command(self, command: str) -> list[ProjectLesson]:
        """Return all corrections, matching or not, of projects that may have one for a line."""

        def corrections(index: SqlLessons) -> list[SignedLesson]:
            return index.of_kinds(["correction"])

        names = set(map(clean, triggered_folders(self._home / "index", command)))
        return [*self._local(corrections, names), *self._foreign(corrections, names)]

    def foreign_advice(self) -> list[ProjectLesson]:
        """Return all the advice that the user's other projects share with this one."""
        return self._foreign(lambda index: index.of_kinds(ADVICE))

    def neighbours(self) -> list[str]:
        """Return the names of the home's other projects that may share lessons with this one."""
        indexes = self._home / "index"
        names = map(clean, os.listdir(indexes)) if self._may_share and indexes.is_dir() else ()
        others = {name for name in names if name not in (self.project, GLOBAL) and name[0] != "."}
        granted = granted_projects(self._home) if others else set()
        return [] if self.project in granted else sorted(others - granted)

    def is_shared(self) -> bool:
        """Return whether the project belongs to a team, and so shares no lessons with others."""
        me = home_owner().name
        has_others = any(index.has_other_author(me) for index in self._opened(self.project))
        return has_others or not self._may_share or self.project in granted_projects(self._home)

    def _local(self, query: Query, among: Collection[str] | None = None) -> list[ProjectLesson]:
        return [
            ProjectLesson(name, signed)
            for name in self._own
            if among is None or name in among
            for signed in self._ask(name, query)
        ]

    def _foreign(self, query: Query, among: Collection[str] | None = None) -> list[ProjectLesson]:
        me, here = home_owner().name, digest([self.project])

        def unless_shared(index: SqlLessons) -> list[SignedLesson]:
            return [] if index.has_other_author(me) else query(index)

        found = [
            ProjectLesson(name, signed, is_foreign=True)
            for name in self.neighbours()
            if among is None or name in among
            for signed in self._ask(name, unless_shared)
            if signed.is_advice and (signed.standing.is_promoted or signed.grading.portable_fix)
            if here not in signed.standing.passed_in
        ]
        if not found or self.is_shared():
            return []
        private = load_settings(self._home).private_projects
        return [
            known
            for known in found
            if known.signed.standing.is_promoted or not is_private(known.project, private)
        ]

    def _ask(self, project: str, query: Query) -> list[SignedLesson]:
        try:
            return [signed for index in self._opened(project) for signed in query(index)]
        except (StoreError, OSError) as fault:
            if project in (self.project, GLOBAL):
                self._on_fault(fault)
            return []

    def _opened(self, project: str) -> Iterator[SqlLessons]:
        """Generate a project's open lesson index once, or not at all if it has no current one."""
        folder = IndexFolder(self._home / "index" / stored_path(project))
        if index := folder.open_for_reading(wait=_BUSY_SECONDS):
            with closing(index):
                yield index.lessons


def is_private(project: str, patterns: Sequence[str]) -> bool:
    """Return whether a project's name matches any of some globs, ignoring case."""
    return any(fnmatchcase(project.lower(), pattern.lower()) for pattern in patterns)


def granted_projects(home: Path) -> set[str]:
    """Return the team projects: those that any token of this home's server grants access to."""
    granted: set[str] = set()
    for file in (home / "server" / "tokens").glob("*.json"):
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            granted.update(json.loads(file.read_bytes())["grants"])
    return granted
