"""`mem project`."""

from collections.abc import Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.cli.output import plain
from memory_pipeline.config.locations import (
    find_home,
    find_project,
    known_projects,
    working_directory,
)
from memory_pipeline.config.projects.checkouts import on_disk
from memory_pipeline.config.projects.names import parse_project
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import clean


@command(example="mem project acme-shop")
@click.argument("name", required=False)
def project(name: str | None, project: str | None) -> None:
    """Show this repository's project and its checkouts, or put the repository into project NAME.

    The choice holds for the clones of its origin in this home. Nothing that is stored is moved.
    """
    registry = ProjectRegistry(find_home(), for_reading=name is None)
    shown = find_project(project, for_reading=True) if name is None else _assign(registry, name)
    checkouts = [
        clean(checkout["top"])
        for repository in registry.repositories(shown)
        for checkout in repository["checkouts"]
        if on_disk(checkout)
    ]
    answer = {"project": shown, "checkouts": checkouts}
    output.result(answer, lambda _: _describe(shown, checkouts))


def _assign(registry: ProjectRegistry, name: str) -> str:
    name, folder = parse_project(name), working_directory()
    repository = enclosing_repository(folder) if folder else None
    if repository is None:
        raise InputError("This folder is in no git repository. Use --project or POIMEN_PROJECT.")
    before = registry.project_of(repository.top)
    registry.assign(repository.outermost(), name)
    if before != name and before in known_projects(registry.home):
        output.note(
            f"Project {before} keeps what it holds. To bring that along: "
            f"`mem export FILE --project {before}`, then `mem import FILE`."
        )
    return name


def _describe(name: str, checkouts: list[str]) -> Iterator[str]:
    yield name
    yield from (f"  {plain(checkout)}" for checkout in checkouts)
