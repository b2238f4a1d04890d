"""Fix what one occurrence of a trigger requires, so that no later edit can change it."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256

import msgspec
from msgspec import Struct

from memory_pipeline.domain.errors import InputError
from memory_pipeline.skills.skill import PROJECT, Mode, Skill, Value, resolve_parameters
from memory_pipeline.skills.skill_file import is_id
from memory_pipeline.skills.stages import CUSTOM, role_at, stage_of

NEEDS_AN_AGENT = ("plan.enter", "implement.enter")


class PinnedSkill(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    mode: Mode
    instructions: str
    parameters: dict[str, Value]
    problem: str = ""
    """Why a background Skill cannot start, which must not hold up the others."""

    def as_text(self) -> str:
        """For a context Skill, which has no prompt of its own for its parameters."""
        values = (
            f"{name}: {json.dumps(one, ensure_ascii=False)}"
            for name, one in self.parameters.items()
        )
        return "\n".join([self.instructions, *values])


class Requirement(Struct, frozen=True):
    """It has no revision, nor anything of other triggers, so unrelated edits leave its hash."""

    trigger: str
    contract: str
    skills: tuple[PinnedSkill, ...]

    def hash(self) -> str:
        return sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    def of_mode(self, mode: Mode) -> list[PinnedSkill]:
        return [skill for skill in self.skills if skill.mode == mode]


def effective_skills(skills: Iterable[Skill], node: str) -> list[Skill]:
    """Those that apply on a node, in order. A disabled override switches its original off."""
    # An id names a folder, and one from an archive has not been checked.
    here = [skill for skill in skills if skill.scope in (PROJECT, node) and is_id(skill.id)]
    replaced = {(skill.overrides, skill.trigger) for skill in here}
    applying = (
        skill for skill in here if skill.enabled and (skill.id, skill.trigger) not in replaced
    )
    return sorted(applying, key=lambda skill: (skill.order, skill.id))


def pin(
    skills: Iterable[Skill],
    trigger: str,
    facts: Mapping[str, Value],
    explicit: Mapping[str, Value] | None = None,
) -> Requirement:
    pinned, problems = [], []
    for skill in (skill for skill in skills if skill.trigger == trigger):
        try:
            values = resolve_parameters(skill, facts, explicit or {})
            pinned.append(PinnedSkill(skill.id, skill.name, skill.mode, skill.instructions, values))
        except InputError as error:
            if skill.mode == "background" and stage_of(trigger) != CUSTOM:
                pinned.append(PinnedSkill(skill.id, skill.name, skill.mode, "", {}, str(error)))
            else:
                problems.append(str(error))
    if problems:
        raise InputError(" ".join(problems))
    requirement = Requirement(trigger, role_at(trigger), tuple(pinned))
    if trigger in NEEDS_AN_AGENT and not requirement.of_mode("blocking"):
        raise InputError(f"{trigger} needs an enabled, blocking Skill, and has none.")
    return requirement
