"""The Skill editor's form as a Skill. An error names the control that is at fault."""

from typing import Any

from starlette.datastructures import QueryParams

from memory_pipeline.domain.errors import InputError
from memory_pipeline.skills.files import skill_of
from memory_pipeline.skills.record import Skill
from memory_pipeline.system.yaml_files import KeyPath, YamlDocument

_OWN = ("id", "name", "trigger", "instructions", "mode", "enabled", "scope", "overrides", "order")
_OF_PARAMETERS = ("name", "type", "description", "choices", "source", "default", "optional")


class FieldError(InputError):
    def __init__(self, problem: str, name: str, row: int = 0) -> None:
        super().__init__(problem)
        self.field = {"name": name, "row": row}


class _Form(YamlDocument):
    def error(self, place: KeyPath, problem: str) -> InputError:
        match place:
            case ("parameters", int(row), str(name), *_):
                return FieldError(problem, f"parameter.{name}", row)
            case ("parameters", *rest):
                return FieldError(problem, "parameter.name", int(rest[0]) if rest else 0)
            case (str(name), *_):
                return FieldError(problem, name)
        return InputError(problem)


def skill_in(form: QueryParams) -> Skill:
    data: dict[str, Any] = {name: form.get(name, "") for name in _OWN}
    for name in ("id", "overrides", "order"):
        data[name] = data[name].strip()
    data["order"], data["name"] = data["order"] or 0, data["name"] or data["id"]
    rows = zip(*(form.getlist(f"parameter.{name}") for name in _OF_PARAMETERS), strict=False)
    return skill_of(_Form("", data | {"parameters": [_parameter(*row) for row in rows]}))


def _parameter(
    name: str, type: str, description: str, choices: str, source: str, default: str, optional: str
) -> dict[str, Any]:
    lines = [line.strip() for line in choices.split("\n") if line.strip()]
    return {
        "name": name.strip(),
        "type": type,
        "description": description,
        "choices": lines if type == "choice" else [],
        "source": source,
        "default": default if default or (optional and type == "text") else None,
    }
