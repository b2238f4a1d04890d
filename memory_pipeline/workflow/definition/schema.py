"""The types of a workflow definition, in the canonical form that a run's log stores."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from memory_pipeline.agents.providers.model_config import AnthropicModel, Model
from memory_pipeline.domain.errors import InputError, suggestion

Text = Annotated[str, Meta(min_length=1, max_length=200_000)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(gt=0, le=1e7)]


class _Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class BudgetLimits(_Part, frozen=True):
    """A step's budget, over all its attempts."""

    attempts: Annotated[int, Meta(ge=1, le=100)] | None = None
    tokens: Annotated[int, Meta(ge=1, le=10**12)] | None = None
    minutes: Annotated[float, Meta(gt=0, le=1e5)] | None = None

    def over(self, other: "BudgetLimits") -> "BudgetLimits":
        """Return these limits, with each unset one taken from `other`."""
        return BudgetLimits(
            self.attempts or other.attempts,
            self.tokens or other.tokens,
            self.minutes or other.minutes,
        )


class Criterion(_Part, frozen=True):
    """A rubric's criterion, with exactly one of `run`, `pattern`, `question` and `criteria`."""

    id: Text
    weight: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    required: bool = False
    category: str = ""
    run: Text | None = None
    pattern: Text | None = None
    files: Text | None = None
    absent: bool = False
    question: Text | None = None
    criteria: tuple["Criterion", ...] = ()
    threshold: Fraction | None = None


class Rubric(_Part, frozen=True):
    criteria: Annotated[tuple[Criterion, ...], Meta(min_length=1)]
    name: Text = "rubric"
    threshold: Fraction = 1.0


class Setup(_Part, frozen=True):
    run: Text
    timeout_seconds: Seconds = 1800.0


class Check(_Part, frozen=True):
    """A verifier: a command, or a rubric. A rubric's file is read into the definition."""

    run: Text | None = None
    rubric: Text | Rubric | None = None
    timeout_seconds: Seconds = 900.0


class Step(_Part, frozen=True):
    id: str
    goal: Text
    after: tuple[str, ...] = ()
    budget: BudgetLimits = BudgetLimits()
    verify: tuple[Check, ...] = ()


class Phase(_Part, frozen=True):
    id: str
    steps: Annotated[tuple[Step, ...], Meta(min_length=1)]


class Prompts(_Part, frozen=True):
    system: str = ""
    raw: dict[str, Text] = {}
    variables: dict[str, Any] = {}


class Definition(_Part, frozen=True):
    """A Poimen workflow."""

    version: Literal[1]
    name: Text = "workflow"
    models: dict[str, Model] = {}
    prompts: Prompts | None = None
    budget: BudgetLimits = BudgetLimits()
    planner: bool = False
    copy: tuple[Text, ...] = ()
    env: tuple[Text, ...] = ()
    setup: tuple[Setup, ...] = ()
    verify: tuple[Check, ...] = ()
    phases: tuple[Phase, ...] = ()

    def hash(self) -> str:
        return sha256(msgspec.json.encode(self.written(), order="sorted")).hexdigest()

    def written(self) -> dict[str, Any]:
        """Return the definition as plain data without defaults, so a new key changes no hash."""
        return dict(_written(self))

    def steps(self) -> Iterator[Step]:
        return (step for phase in self.phases for step in phase.steps)

    def checks(self) -> list[Check]:
        return [*self.verify, *(check for step in self.steps() for check in step.verify)]

    def model_of(self, stage: str) -> Model:
        return self.models.get(stage) or self.models.get("default") or AnthropicModel()

    def narrowed(self, phase: str) -> "Definition":
        """Return the workflow with only one phase, dropping dependencies on other phases."""
        phases = {declared.id: declared for declared in self.phases}
        if phase not in phases:
            raise InputError(f"There is no phase {phase!r}. {suggestion(phase, phases)}")
        ids = {step.id for step in phases[phase].steps}
        steps = tuple(
            replace(step, after=tuple(id for id in step.after if id in ids))
            for step in phases[phase].steps
        )
        return replace(self, phases=(Phase(phase, steps),))


def _written(value: Any) -> Any:
    match value:
        case Struct():
            config, fields = value.__struct_config__, msgspec.structs.fields(value)
            values = {field.name: getattr(value, field.name) for field in fields}
            defaults = {field.name: field.default for field in fields}
            changed = {name: item for name, item in values.items() if item != defaults[name]}
            tag = {config.tag_field: config.tag} if config.tag else {}
            return tag | {name: _written(item) for name, item in changed.items() if item != {}}
        case dict():
            return {key: _written(item) for key, item in value.items()}
        case tuple() | list():
            return [_written(item) for item in value]
    return value
