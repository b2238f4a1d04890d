"""A project's Skills: the four defaults, and then the `skills` stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self, assert_never

from msgspec.structs import replace

from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.codec import Codec
from memory_pipeline.domain.errors import (
    ConflictError,
    InputError,
    UnknownIdError,
    disk_faults,
    suggestion,
)
from memory_pipeline.domain.events import author_of
from memory_pipeline.log.file_log import FileLog
from memory_pipeline.prompts.registry import PromptRegistry, open_registry
from memory_pipeline.skills import skill as e
from memory_pipeline.skills.provenance import TokenAccess, TokenMarks
from memory_pipeline.skills.skill import PROJECT, Skill
from memory_pipeline.skills.skill_file import require_id
from memory_pipeline.skills.stages import ATTEMPT_STAGES, role_at
from memory_pipeline.system.text import stored_path

CODEC: Codec[e.SkillEvent] = Codec(e.SkillEvent)


class SkillChange(NamedTuple):
    revision: int
    time: str
    author: str
    skill: Skill | None
    """`None` for a removal."""


@dataclass
class SkillCatalog:
    """The fold of the stream."""

    skills: dict[str, Skill]
    history: dict[str, list[SkillChange]] = field(default_factory=dict)
    imports: dict[str, e.SkillsImported] = field(default_factory=dict)
    requests: dict[tuple[str, str], e.RunRequested] = field(default_factory=dict)
    repository: str = ""
    is_paused: bool = False

    def apply(self, event: e.SkillEvent, time: str = "", author: str = "") -> None:
        match event:
            case e.SkillSaved(skill):
                self.skills[skill.id] = skill
                self.history.setdefault(skill.id, []).append(
                    SkillChange(skill.revision, time, author, skill)
                )
            case e.SkillRemoved(id, revision):
                self.skills.pop(id, None)
                self.history.setdefault(id, []).append(SkillChange(revision, time, author, None))
            case e.SkillsImported(source):
                self.imports[source] = event
            case e.RepositoryNoted(path):
                self.repository = path
            case e.RunRequested(skill, request_id):
                self.requests[skill, request_id] = event
            case e.LaunchesPaused(paused):
                self.is_paused = paused
            case _:
                assert_never(event)

    def get(self, id: str, revision: int | None = None) -> Skill:
        """With a revision, only if that is still the latest."""
        if not (skill := self.skills.get(id)):
            if id in self.history:
                raise UnknownIdError(f"The Skill {id!r} was removed.")
            raise UnknownIdError(
                f"There is no Skill {id!r:.80}. {suggestion(id[:80], self.skills)}"
            )
        if revision is not None and revision != skill.revision:
            raise ConflictError(
                f"The Skill {id!r} is at revision {skill.revision}, not {revision}, so nothing was "
                f"changed. See what is new with `poimen skills show {id}`."
            )
        return skill

    def saved(self, skill: Skill) -> e.SkillSaved:
        """Revisions go on after a removal, so that none is ever seen twice."""
        latest = self.skills.get(skill.id) or self.history.get(skill.id, [None])[-1]
        return e.SkillSaved(replace(skill, revision=latest.revision + 1 if latest else 1))


class SkillLibrary:
    """Each change is decided and appended under the log's lock."""

    def __init__(
        self,
        home: Path,
        project: str,
        prompts: PromptRegistry | None = None,
        author: str = "",
        reach: TokenAccess | None = None,
    ) -> None:
        """`reach` is that of the token on whose behalf it is used, if any."""
        self.reach, self._marks = reach, TokenMarks(home, project, "skills")
        self.home, self.project, self._author = home, project, author
        self.log = FileLog(home / "log" / stored_path(project) / "skills")
        self._prompts = prompts or open_registry(home, load_settings(home))

    @classmethod
    def used_by(cls, caller: Caller, home: Path, project: str) -> Self:
        return cls(home, project, author=caller.name, reach=TokenAccess.of(caller))

    def token_access_of(self, id: str) -> TokenAccess | None:
        """Return the reach of the token that has saved a Skill, unless the owner has since."""
        return self._marks.get(id)

    def read(self) -> SkillCatalog:
        """A default that was never saved follows its prompt's file."""
        shelf = SkillCatalog({stage: self._default(stage) for stage in ATTEMPT_STAGES})
        with disk_faults():
            for entry in self.log.read():
                shelf.apply(CODEC.decode(entry), entry.time, author_of(entry.data))
        return shelf

    @contextmanager
    def writing(self) -> Iterator[SkillCatalog]:
        with disk_faults(), self.log.lock():
            yield self.read()

    def commit(self, *events: e.SkillEvent) -> None:
        """Within `writing`."""
        for event in events:
            if self.reach and isinstance(event, e.SkillSaved):
                self._marks.add(event.skill.id, self.reach)
        self.log.append([CODEC.encode(event, self._author) for event in events])

    def save(self, skill: Skill, revision: int | None = None) -> Skill:
        """Under the revision that was last seen: the one given, else the Skill's own.

        With neither, it may replace only what the same author saved, or a default.
        """
        seen = (skill.revision or None) if revision is None else revision
        with self.writing() as shelf:
            old, changes = shelf.skills.get(skill.id), shelf.history.get(skill.id)
            if old and seen is not None:
                shelf.get(skill.id, seen)
            elif old and replace(skill, revision=old.revision) == old:
                return self._adopted(old)
            elif old and changes and not (self._author and changes[-1].author == self._author):
                raise ConflictError(
                    f"Somebody else has saved the Skill {skill.id!r}. To replace it, look at it, "
                    f"and give its revision, {old.revision}."
                )
            elif not old and seen and (revision or changes):
                raise ConflictError(
                    f"The Skill {skill.id!r} is not there at revision {seen}. Save it with none."
                )
            return self._adopted(self._store(shelf, require_override_target(shelf, skill)))

    def clone(self, id: str, new: str) -> Skill:
        with self.writing() as shelf:
            if require_id(new) in shelf.skills:
                raise ConflictError(f"There is a Skill {new!r} already.")
            if reach := self.token_access_of(id):
                self._marks.add(new, reach)
            return self._store(shelf, replace(shelf.get(id), id=new, overrides=""))

    def switch(self, id: str, *, enabled: bool, revision: int | None = None) -> Skill:
        with self.writing() as shelf:
            skill = shelf.get(id, revision)
            if skill.enabled == enabled:
                return skill
            return self._store(shelf, replace(skill, enabled=enabled))

    def remove(self, id: str, revision: int | None = None) -> Skill:
        with self.writing() as shelf:
            skill = shelf.get(id, revision)
            self.commit(e.SkillRemoved(id, skill.revision + 1))
            return skill

    def pause(self, *, paused: bool) -> None:
        with self.writing() as shelf:
            if shelf.is_paused != paused:
                self.commit(e.LaunchesPaused(paused))

    def note_repository(self, path: Path, *, is_own: bool = True) -> None:
        """One that the project is not named after counts only for want of another."""
        with self.writing() as shelf:
            is_wanted = is_own or not (shelf.repository and Path(shelf.repository).is_dir())
            if is_wanted and shelf.repository != str(path):
                self.commit(e.RepositoryNoted(str(path)))

    def _adopted(self, skill: Skill) -> Skill:
        """The owner who saves a Skill's whole text vouches for it."""
        if not self.reach:
            self._marks.clear(skill.id)
        return skill

    def _store(self, shelf: SkillCatalog, skill: Skill) -> Skill:
        self.commit(saved := shelf.saved(skill))
        return saved.skill

    def _default(self, stage: str) -> Skill:
        trigger = f"{stage}.enter"
        instructions = self._prompts.variables(role_at(trigger))["instructions"]
        return Skill(stage, stage.capitalize(), trigger, instructions, revision=1)


def require_override_target(shelf: SkillCatalog, skill: Skill) -> Skill:
    original = shelf.skills.get(skill.overrides)
    if skill.overrides and (
        not original or (original.scope, original.trigger) != (PROJECT, skill.trigger)
    ):
        raise InputError(
            f"`overrides` names {skill.overrides!r}: no Skill of the project at {skill.trigger}."
        )
    return skill
