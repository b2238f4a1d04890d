"""Decide which project each step of a mined history belongs to."""

import os
import re
from pathlib import Path

from memory_pipeline.config.locations import named_project
from memory_pipeline.config.projects.names import GLOBAL, to_project_name
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.config.settings import Settings
from memory_pipeline.system.git import enclosing_repository

_WORKTREES = re.compile(r"/\.(?:claude/)?worktrees/")


class ProjectResolver:
    """Finds a step's project from the folder in which it ran, even if that was deleted."""

    def __init__(self, home: Path, settings: Settings, project: str | None) -> None:
        self._named, self._settings = named_project(project), settings
        self._registry = ProjectRegistry(home)
        self.has_known_folder = bool(self._named)
        self._known: dict[tuple[Path, Path], str] = {}
        self.vanished: dict[str, str] = {}
        """The deleted folders that were not known repositories, each with its project."""

    def project_of(self, folder: Path, start: Path) -> str:
        """Return the project of a step in `folder`, whose conversation began in `start`."""
        if (folder, start) not in self._known:
            self._known[folder, start] = self._named or self._find(folder, start)
        return self._known[folder, start]

    def _find(self, folder: Path, start: Path) -> str:
        if os.path.isdir(folder):
            return self._project_at(folder)
        if project := self._registry.former_project_of(folder):
            self.has_known_folder = True
            return project
        missing = [path for path in (folder, *folder.parents) if not os.path.isdir(path)]
        repository = enclosing_repository(missing[-1].parent)
        # A repository of dotfiles encloses every folder that was ever deleted from the home.
        home = Path.home().resolve()
        if repository and repository.top != home:
            return self._project_at(repository.top)
        is_part_of_start = start in folder.parents and not home.is_relative_to(start)
        if is_part_of_start or (folder != start and not os.path.isdir(start)):
            return self.project_of(start, start)
        name = to_project_name(Path(_WORKTREES.split(str(folder))[0]).name)
        self.vanished[str(folder)] = "unknown" if name.lower() in ("", GLOBAL) else name
        return self.vanished[str(folder)]

    def _project_at(self, folder: Path) -> str:
        self.has_known_folder = True
        if self._settings.url:
            # Imported late: only a team server's client needs the HTTP library.
            from memory_pipeline.remote.project_names import agree_on_names

            agree_on_names(self._registry.home, self._settings, self._registry.project_of(folder))
        return self._registry.project_of(folder)
