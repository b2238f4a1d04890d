"""`poimen skills`: write Skills, and see them."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from memory_pipeline.cli import output, skill_runs
from memory_pipeline.cli.app import command
from memory_pipeline.cli.output import columns, count, plain
from memory_pipeline.config.locations import find_home, find_project, home_owner
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.skills import importer, listing
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.pinning import effective_skills
from memory_pipeline.skills.skill import Skill
from memory_pipeline.skills.skill_file import format_skill, parse_skill
from memory_pipeline.skills.stages import TRIGGERS
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import read_text

skills = click.Group(
    "skills",
    help="Write the agents' instructions, and run them.",
    epilog="\b\nExample:\n  poimen skills save no-new-dependencies.md",
)
_revision = click.option(
    "--revision", type=click.IntRange(0), metavar="N", help="Only if it is still at this revision."
)


@command(example="poimen skills list")
def list_skills(project: str | None) -> None:
    """List the project's Skills, by trigger."""
    library = _library(project)
    found = listing.skill_list(library.read(), library.project, _node())
    applying = effective_skills(found.skills, found.node)

    def row(one: Skill) -> tuple[object, ...]:
        state = "on" if one in applying else "not here" if one.enabled else "off"
        return one.id, one.trigger, one.mode, one.scope, state, one.revision, one.name

    heads = ("Id", "Trigger", "Mode", "Scope", "State", "Revision", "Name")
    lines = list(columns([heads, *map(row, found.skills)]))
    lines += [
        plain(f"{skill.id} is confined to this project: the token of {reach.author} changed it.")
        for skill in found.skills
        if (reach := library.token_access_of(skill.id))
    ]
    if found.repository:
        lines.append(plain(f"Skills with no repository at hand run in {found.repository}."))
    if found.paused:
        lines.append("Launches are paused.")
    output.result(found, lambda _: lines)


@command(example="poimen skills show governance > governance.md")
@click.argument("id")
def show(id: str, project: str | None) -> None:
    """Print a Skill as its file, which can be edited and saved. --json adds its history."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # It is a file, whatever the locale.
    shown = listing.show(_library(project).read(), id, _node())
    output.warn(shown.warnings)
    if shown.removed:
        output.warn(["This Skill was removed."])
    output.result(
        shown,
        lambda _: [plain(format_skill(shown)) if sys.stdout.isatty() else format_skill(shown)],
    )


@command(example="poimen skills save no-new-dependencies.md")
@click.argument("file")
@click.option("--revision", type=click.IntRange(0), metavar="N", help="The one that you last saw.")
def save(file: str, revision: int | None, project: str | None) -> None:
    """Save a Skill from a Markdown file. To replace another's, give its revision too."""
    skill, library = parse_skill(file, read_text(Path(file))), _library(project)
    saved = library.save(skill, revision)
    _note_repository(library)
    _answer("Saved", library, saved)


@command(example="poimen skills clone governance security")
@click.argument("id")
@click.argument("new")
def clone(id: str, new: str, project: str | None) -> None:
    """Copy a Skill under a new id. The two are independent."""
    library = _library(project)
    _answer("Saved", library, library.clone(id, new))


@command(example="poimen skills enable quality")
@click.argument("id")
@_revision
def enable(id: str, revision: int | None, project: str | None) -> None:
    """Switch a Skill on."""
    library = _library(project)
    _answer("Enabled", library, library.switch(id, enabled=True, revision=revision))


@command(example="poimen skills disable quality")
@click.argument("id")
@_revision
def disable(id: str, revision: int | None, project: str | None) -> None:
    """Switch a Skill off. What has pinned it already is not affected."""
    library = _library(project)
    _answer("Disabled", library, library.switch(id, enabled=False, revision=revision))


@command(example="poimen skills remove security")
@click.argument("id")
@_revision
def remove(id: str, revision: int | None, project: str | None) -> None:
    """Remove a Skill from its trigger. Its history is kept."""
    library = _library(project)
    _answer("Removed", library, library.remove(id, revision))


@command(example="poimen skills triggers")
def triggers(project: str | None) -> None:
    """List the triggers, each with the Skills that apply on this node."""
    found = listing.triggers(_library(project).read(), _node())
    rows = [(one.trigger, one.contract, ", ".join(one.skills)) for one in found.triggers]
    output.result(found, lambda _: columns([("Trigger", "Contract", "Skills"), *rows]))


@command(example="poimen skills import AGENTS.md .cursor/rules")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--trigger", "at", multiple=True, metavar="TRIGGER", help="Default: implement.enter.")
def import_skills(paths: tuple[str, ...], at: tuple[str, ...], project: str | None) -> int:
    """Turn AGENTS.md, CLAUDE.md, Cursor rules and SKILL.md folders into context Skills.

    The files are left as they are, and importing them again stores only what has changed.
    """
    for wrong in set(at) - set(TRIGGERS):
        raise InputError(f"`trigger` cannot be {wrong!r}. {suggestion(wrong, TRIGGERS)}")
    report = importer.import_paths(library := _library(project), paths, at)
    _note_repository(library)
    output.warn((f"{one.path}: {one.reason}" for one in report.skipped), "Skipped")
    output.result(report, _describe_import)
    return 0 if report.skills or report.unchanged else 2


skills.add_command(list_skills, "list")
for one in (show, save, clone, enable, disable, remove, triggers, *skill_runs.COMMANDS):
    skills.add_command(one)
skills.add_command(import_skills, "import")


def _library(project: str | None) -> SkillLibrary:
    return SkillLibrary(find_home(), find_project(project), author=home_owner().name)


def _node() -> str:
    return load_settings(find_home()).node_name()


def _note_repository(library: SkillLibrary) -> None:
    if found := enclosing_repository(Path.cwd()):
        is_own = ProjectRegistry(library.home).project_of(found.top) == library.project
        library.note_repository(found.main_folder(), is_own=is_own)


def _answer(verb: str, library: SkillLibrary, skill: Skill) -> None:
    shown = listing.describe(library.read(), skill, _node())
    output.warn(shown.warnings)
    line = f"{verb} {skill.id}, revision {skill.revision}: {skill.mode} at {skill.trigger}."
    output.result(shown, lambda _: [line])


def _describe_import(report: importer.SkillImportReport) -> Iterator[str]:
    yield from (
        f"{one.id}: {one.mode} at {one.trigger}{'' if one.enabled else ', off'}"
        for one in report.skills
    )
    yield from (f"{id}: removed" for id in report.removed)
    yield f"Imported {count(len(report.skills), 'Skill')}; {len(report.unchanged)} unchanged."
