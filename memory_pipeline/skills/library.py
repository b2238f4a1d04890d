"""A project's Skills: the four defaults, and then the `skills` stream."""

from pathlib import Path

from memory_pipeline.errors import disk_faults
from memory_pipeline.log.stream import FileLog
from memory_pipeline.prompts.registry import Registry
from memory_pipeline.records.codec import Codec
from memory_pipeline.records.text import stored_path
from memory_pipeline.skills.record import Skill, SkillRemoved, SkillSaved
from memory_pipeline.skills.stages import ATTEMPT, role_at

CODEC: Codec[SkillSaved | SkillRemoved] = Codec(SkillSaved | SkillRemoved)


class Library:
    def __init__(self, home: Path, project: str, prompts: Registry) -> None:
        self.log = FileLog(home / "log" / stored_path(project) / "skills")
        self._prompts = prompts

    def skills(self) -> dict[str, Skill]:
        """As they are now, by id. A default that was never saved follows its prompt's file."""
        skills: dict[str, Skill] = {stage: self._default(stage) for stage in ATTEMPT}
        with disk_faults():
            for entry in self.log.read():
                match CODEC.decode(entry):
                    case SkillSaved(skill):
                        skills[skill.id] = skill
                    case SkillRemoved(id):
                        skills.pop(id, None)
        return skills

    def _default(self, stage: str) -> Skill:
        trigger = f"{stage}.enter"
        instructions = self._prompts.variables(role_at(trigger))["instructions"]
        return Skill(stage, stage.capitalize(), trigger, instructions, revision=1)
