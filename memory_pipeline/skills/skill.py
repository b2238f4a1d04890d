"""A Skill. Its fields are a stored format."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from memory_pipeline.domain.errors import InputError, suggestion

PROJECT = "project"

Mode = Literal["blocking", "background", "context"]
Value = str | int | float | bool


PARAMETER_SOURCES = (
    *("event.trigger", "event.attempt", "event.commit", "goal.id", "goal.text"),
    *("system.run", "system.project", "system.node"),
)
MAX_PARAMETER_CHARS = 20_000

_SWITCHES = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
    ("false", "no", "off"), False
)


class Parameter(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    type: Literal["text", "number", "boolean", "choice"] = "text"
    description: str = ""
    choices: tuple[str, ...] = ()
    source: str = ""
    """A fact of the event, the goal or the system, such as `goal.id`."""
    default: Value | None = None


class Skill(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    name: str
    trigger: str
    instructions: str
    mode: Mode = "blocking"
    enabled: bool = True
    scope: str = PROJECT
    """Or the name of the one node where it applies."""
    overrides: str = ""
    """The project's Skill whose place it takes on that node."""
    order: int = 0
    parameters: tuple[Parameter, ...] = ()
    revision: int = 0


class SkillSaved(Struct, frozen=True):
    skill: Skill


class SkillRemoved(Struct, frozen=True):
    id: str
    revision: int


class SkillsImported(Struct, frozen=True):
    """What a file gave, as revisions by id. Its exact bytes are archived under `sha256`."""

    source: str
    sha256: str
    skills: dict[str, int]
    triggers: tuple[str, ...] = ()
    """Those that the user chose, which hold for later imports too."""


class RepositoryNoted(Struct, frozen=True):
    """Where the project's Skills run, when nobody names a repository."""

    path: str


class RunRequested(Struct, frozen=True):
    skill: str
    request_id: str
    run: str
    parameters: dict[str, Value]


class LaunchesPaused(Struct, frozen=True):
    paused: bool


SkillEvent = (
    SkillSaved | SkillRemoved | SkillsImported | RepositoryNoted | RunRequested | LaunchesPaused
)


def resolve_parameters(
    skill: Skill, facts: Mapping[str, Value], explicit: Mapping[str, Value]
) -> dict[str, Value]:
    """Raises `InputError` with all that is missing or wrong."""
    known = [one.name for one in skill.parameters]
    problems = [
        f"There is no parameter {name!r}. {suggestion(name, known) if known else ''}".rstrip()
        for name in explicit
        if name not in known
    ]
    values, missing = {}, []
    for one in skill.parameters:
        mapped = facts.get(one.source, one.default)
        value = explicit.get(
            one.name, mapped[:MAX_PARAMETER_CHARS] if isinstance(mapped, str) else mapped
        )
        try:
            if value is None:
                missing.append(one.name)
            else:
                values[one.name] = convert_value(one, value)
        except ValueError as error:
            problems.append(f"{one.name!r} {error}.")
    problems += [f"These need a value: {', '.join(missing)}."] if missing else []
    if problems:
        raise InputError(f"The parameters of the Skill {skill.id!r}: {' '.join(problems)}")
    return values


def convert_value(parameter: Parameter, value: Value) -> Value:
    """A value, or its spelling, as the parameter's type. Raises `ValueError` if it is not one."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    match parameter.type:
        case "text" if len(text) > MAX_PARAMETER_CHARS:
            raise ValueError(f"may have {MAX_PARAMETER_CHARS:,} characters at most")
        case "text":
            return text
        case "choice" if text in parameter.choices:
            return text
        case "boolean" if text.lower() in _SWITCHES:
            return _SWITCHES[text.lower()]
        case "number":
            with suppress(ValueError):
                if math.isfinite(number := float(text)):
                    return int(number) if number.is_integer() and abs(number) < 2**53 else number
    wanted = {"number": "a number", "boolean": "true or false"}
    choices = f"one of {', '.join(parameter.choices)}"
    raise ValueError(f"must be {wanted.get(parameter.type, choices)}, not {text!r:.60}")
