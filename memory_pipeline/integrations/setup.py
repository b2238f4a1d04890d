"""Install into all of a user's agents at once, or take Poimen out of them all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from memory_pipeline.domain.errors import InputError, first_line
from memory_pipeline.integrations import installing
from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.histories.formats import files_in, usual_places
from memory_pipeline.integrations.installing import EditedFile, Installed


@dataclass(frozen=True)
class AgentChange:
    """What was done, or would be, to the user's settings of one agent."""

    agent: str
    files: list[EditedFile] = field(default_factory=list)
    hook: str | None = None
    obstacle: str | None = None
    error: str | None = None
    """Why its settings cannot be edited. The other agents' are edited all the same."""

    @property
    def edited_paths(self) -> list[str]:
        return [file.path for file in self.files if file.changed]


@dataclass(frozen=True)
class History:
    agent: str
    path: str
    files: int


def present_agents() -> list[str]:
    return [name for name, agent in AGENTS.items() if agent.is_present() or usual_places(name)]


def histories_of(agents: list[str]) -> list[History]:
    places = ((agent, place) for agent in agents for place in usual_places(agent))
    found = (History(agent, str(place), len(files_in(place))) for agent, place in places)
    return [history for history in found if history.files]


def install_all(agents: list[str], *, dry_run: bool, project: str | None) -> list[AgentChange]:
    edit = partial(installing.install, user=True, dry_run=dry_run, project=project)
    return [_change(agent, edit) for agent in agents]


def uninstall_all(*, dry_run: bool) -> list[AgentChange]:
    edit = partial(installing.uninstall, user=True, dry_run=dry_run)
    return [_change(agent, edit) for agent in AGENTS]


def is_installed_for_user(agent: str) -> bool:
    return bool(_change(agent, partial(installing.uninstall, user=True, dry_run=True)).edited_paths)


def _change(agent: str, edit: Callable[[str], Installed]) -> AgentChange:
    try:
        done = edit(agent)
    except InputError as error:
        return AgentChange(agent, error=first_line(error))
    return AgentChange(agent, done.files, done.hook, done.obstacle)
