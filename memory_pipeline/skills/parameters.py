"""Give a Skill's parameters their values: an explicit one, else a mapped one, else the default."""

import math
from collections.abc import Mapping
from contextlib import suppress

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.skills.record import Parameter, Skill, Value

SOURCES = (
    *("event.trigger", "event.attempt", "event.commit", "goal.id", "goal.text"),
    *("system.run", "system.project", "system.node"),
)
MOST_TEXT = 20_000

_SWITCHES = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
    ("false", "no", "off"), False
)


def resolve(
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
        value = explicit.get(one.name, mapped[:MOST_TEXT] if isinstance(mapped, str) else mapped)
        try:
            if value is None:
                missing.append(one.name)
            else:
                values[one.name] = typed(one, value)
        except ValueError as error:
            problems.append(f"{one.name!r} {error}.")
    problems += [f"These need a value: {', '.join(missing)}."] if missing else []
    if problems:
        raise InputError(f"The parameters of the Skill {skill.id!r}: {' '.join(problems)}")
    return values


def typed(parameter: Parameter, value: Value) -> Value:
    """A value, or its spelling, as the parameter's type. Raises `ValueError` if it is not one."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    match parameter.type:
        case "text" if len(text) > MOST_TEXT:
            raise ValueError(f"may have {MOST_TEXT:,} characters at most")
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
