"""A Skill. Its fields are a stored format."""

from typing import Literal

from msgspec import Struct

PROJECT = "project"

Mode = Literal["blocking", "background", "context"]
Value = str | int | float | bool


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


Event = SkillSaved | SkillRemoved | SkillsImported | RepositoryNoted | RunRequested | LaunchesPaused
