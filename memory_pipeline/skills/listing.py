"""What the commands and the routes say of Skills and triggers."""

from msgspec import Struct
from msgspec.structs import asdict

from memory_pipeline.skills.library import SkillCatalog
from memory_pipeline.skills.pinning import NEEDS_AN_AGENT, effective_skills
from memory_pipeline.skills.skill import PROJECT, Skill
from memory_pipeline.skills.stages import CUSTOM, NODE_START, STAGES, TRANSITIONS, TRIGGERS, role_at


class Revision(Struct, frozen=True):
    revision: int
    time: str
    author: str
    skill: Skill | None


class ShownSkill(Skill, frozen=True):
    removed: bool = False
    history: tuple[Revision, ...] = ()
    warnings: tuple[str, ...] = ()


class SkillList(Struct, frozen=True):
    project: str
    node: str
    repository: str
    paused: bool
    skills: list[Skill]


class Trigger(Struct, frozen=True):
    trigger: str
    contract: str
    """The role whose prompt says what success and failure mean there."""
    skills: list[str]
    """Those that apply on this node, in order."""


class Triggers(Struct, frozen=True):
    triggers: list[Trigger]


def show(shelf: SkillCatalog, id: str, node: str) -> ShownSkill:
    """A Skill that was removed is shown as it last was."""
    earlier = [change.skill for change in shelf.history.get(id, ()) if change.skill]
    skill = earlier[-1] if earlier and id not in shelf.skills else shelf.get(id)
    return describe(shelf, skill, node)


def describe(shelf: SkillCatalog, skill: Skill, node: str) -> ShownSkill:
    history = tuple(Revision(*change) for change in shelf.history.get(skill.id, ()))
    warnings = _warnings(shelf, skill, node)
    return ShownSkill(
        **asdict(skill), removed=skill.id not in shelf.skills, history=history, warnings=warnings
    )


def skill_list(shelf: SkillCatalog, project: str, node: str) -> SkillList:
    skills = sorted(
        shelf.skills.values(), key=lambda one: (TRIGGERS.index(one.trigger), one.order, one.id)
    )
    return SkillList(project, node, shelf.repository, shelf.is_paused, skills)


def triggers(shelf: SkillCatalog, node: str) -> Triggers:
    here = effective_skills(shelf.skills.values(), node)
    return Triggers(
        [Trigger(one, role_at(one), [s.id for s in here if s.trigger == one]) for one in TRIGGERS]
    )


def _warnings(shelf: SkillCatalog, skill: Skill, node: str) -> tuple[str, ...]:
    here = effective_skills(shelf.skills.values(), node)
    blocking = {one.trigger for one in here if one.mode == "blocking"}
    found = [
        f"No run can start until {one} has an enabled, blocking Skill."
        for one in NEEDS_AN_AGENT
        if one not in blocking
    ]
    if skill.trigger in (f"{stage}.exit" for stage in STAGES if not TRANSITIONS[stage]):
        found.append(f"No step leaves that stage, so {skill.trigger} never fires.")
    if (skill.trigger, skill.mode) == (CUSTOM, "context"):
        found.append("A Custom Skill runs alone, so this context reaches no agent.")
    if skill.scope not in (PROJECT, node):
        found.append(f"It applies only on the node {skill.scope!r}, and this one is {node!r}.")
    lacking = [""]  # No source, or one that its trigger does not have.
    if skill.trigger == NODE_START:
        lacking += ["goal.id", "goal.text", "event.attempt"]
    unset = [one.name for one in skill.parameters if one.default is None and one.source in lacking]
    if unset and skill.trigger != CUSTOM:
        found.append(
            f"Nothing gives these a value, so give a `default` or a `source`: {', '.join(unset)}."
        )
    return tuple(found)
