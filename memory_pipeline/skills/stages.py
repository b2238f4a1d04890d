"""Where a step can be, where it can go from there, and the triggers that this gives."""

from typing import Literal, get_args

Stage = Literal[
    "backlog",
    "todo",
    "plan",
    "implement",
    "quality",
    "governance",
    "review",
    "done",
    "failed",
    "cancelled",
]
STAGES: tuple[Stage, ...] = get_args(Stage)
ATTEMPT_STAGES: tuple[Stage, ...] = ("plan", "implement", "quality", "governance")
APPROVED_STAGES: tuple[Stage, ...] = ("review", "done")

TRANSITIONS: dict[Stage, tuple[Stage, ...]] = {
    "backlog": ("todo", "failed", "cancelled"),
    "todo": ("plan", "failed", "cancelled"),
    "plan": ("implement", "plan", "failed", "cancelled"),
    "implement": ("quality", "plan", "failed", "cancelled"),
    "quality": ("governance", "quality", "plan", "failed", "cancelled"),
    "governance": ("review", "quality", "plan", "failed", "cancelled"),
    "review": ("done", "cancelled"),
    "failed": ("backlog", "cancelled"),
    "done": (),
    "cancelled": (),
}

NODE_START, CUSTOM = "node.start", "custom"
TRIGGERS = (
    *(f"{stage}.{side}" for stage in STAGES for side in ("enter", "exit")),
    NODE_START,
    CUSTOM,
)

_ROLES = {
    "plan.enter": "plan",
    "implement.enter": "implementer",
    "quality.enter": "quality",
    "governance.enter": "judge",
    NODE_START: "custom",
    CUSTOM: "custom",
}


def role_at(trigger: str) -> str:
    """The prompt, and so the completion contract, of a trigger's agents."""
    return _ROLES.get(trigger, "stage")


def stage_of(trigger: str) -> str:
    """What chooses the model of a trigger's agents."""
    return CUSTOM if trigger == NODE_START else trigger.partition(".")[0]
