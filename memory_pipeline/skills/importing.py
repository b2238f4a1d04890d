"""Turn files into Skills. Each is archived, and then stored in one batch, so a rerun is safe."""

import os
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.domain.errors import InputError, disk_faults
from memory_pipeline.skills.foreign import is_definition, skills_in, suffix_for
from memory_pipeline.skills.library import Library, Shelf, require_original
from memory_pipeline.skills.provenance import is_foreign
from memory_pipeline.skills.record import Event, Skill, SkillRemoved, SkillsImported
from memory_pipeline.skills.stages import NODE_START
from memory_pipeline.system.files import write_atomically
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import MAX_FILE_BYTES, clean, decode_text, stored_path, trim_lines

_NOT_ENTERED = (".git", "node_modules", ".venv", "venv", "__pycache__", "target")


class Original(NamedTuple):
    source: str
    """The same for each clone of a repository."""
    path: PurePosixPath
    content: bytes
    is_foreign: bool = False
    """Whether it came from a remote or from an agent."""


class NotImported(Struct, frozen=True):
    path: str
    reason: str


class Imported(Struct, frozen=True):
    skills: list[Skill]
    """Those that are new or changed."""
    unchanged: list[str]
    removed: list[str]
    skipped: list[NotImported]
    archived: list[str]


def import_paths(
    library: Library, paths: Sequence[str], triggers: tuple[str, ...] = ()
) -> Imported:
    found = {file: Path(path) for path in paths for file in _files(Path(path))}
    strays = sorted(file for file, given in found.items() if _leads_outside(file, given))
    files = {Path(os.path.realpath(file)) for file in found if file not in strays}
    if not found:
        raise InputError(
            f"There is no AGENTS.md, CLAUDE.md, Cursor rule or SKILL.md in {paths[0]}."
        )
    originals = []
    skipped = [NotImported(clean(str(file)), "It is a link to a file outside.") for file in strays]
    for file in sorted(files, key=lambda one: (len(one.parts), one)):
        try:
            originals.append(_read(file, ProjectRegistry(library.home)))
        except (OSError, ValueError) as error:
            skipped.append(NotImported(clean(str(file)), f"{getattr(error, 'strerror', error)}."))
    return import_originals(library, originals, triggers, skipped)


def import_originals(
    library: Library,
    originals: Iterable[Original],
    triggers: tuple[str, ...] = (),
    skipped: Iterable[NotImported] = (),
) -> Imported:
    report = Imported([], [], [], list(skipped), [])
    for original in sorted(originals, key=_overrides_another):
        _import(library, original, triggers, report)
    return report


def _overrides_another(original: Original) -> bool:
    """Then it must come after that one."""
    try:
        return "\noverrides:" in decode_text(original.content).lower()
    except ValueError:
        return False


def _import(
    library: Library, original: Original, triggers: tuple[str, ...], report: Imported
) -> None:
    digest = sha256(original.content).hexdigest()
    archive = library.home / "blobs" / stored_path(library.project) / "imported" / digest
    with disk_faults():
        if not archive.exists():
            write_atomically(archive, original.content)
    report.archived.append(str(archive))
    with library.writing() as shelf:
        last = shelf.imports.get(original.source) or SkillsImported(original.source, "", {})
        now = SkillsImported(original.source, digest, {}, triggers or last.triggers)
        try:
            skills = skills_in(
                original.path, trim_lines(decode_text(original.content)), now.triggers
            )
            skills = [_held_back(one) if original.is_foreign else one for one in skills]
            skills = [require_original(shelf, _placed(shelf, one, last)) for one in skills]
        except ValueError as error:
            report.skipped.append(NotImported(original.source, f"{str(error).rstrip('.')}."))
        else:
            library.commit(*_changes(shelf, last, now, skills, report))


def _changes(
    shelf: Shelf, last: SkillsImported, now: SkillsImported, skills: list[Skill], report: Imported
) -> Iterator[Event]:
    """A Skill that the user has edited or removed since its import stays as they left it."""
    revisions = dict(last.skills)
    edited = {
        id for id, revision in revisions.items() if shelf.history[id][-1].revision != revision
    }
    for skill in skills:
        old = shelf.skills.get(skill.id)
        is_same = old and replace(skill, revision=old.revision) == old
        if is_same or (skill.id in edited and last.sha256 == now.sha256):
            report.unchanged.append(skill.id)
        elif skill.id in edited:
            reason = f"{skill.id} was edited or removed here since its import."
            report.skipped.append(NotImported(now.source, reason))
        else:
            yield (saved := shelf.saved(skill))
            revisions[skill.id] = saved.skill.revision
            report.skills.append(saved.skill)
    for id in sorted(
        last.skills.keys() & shelf.skills.keys() - edited - {one.id for one in skills}
    ):
        revisions[id] += 1
        yield SkillRemoved(id, revisions[id])
        report.removed.append(id)
    if (now := replace(now, skills=revisions)) != last:
        yield now


def _held_back(skill: Skill) -> Skill:
    """Leave off a stranger's Skill that would start an agent by itself, or replace the user's."""
    is_eager = skill.trigger == NODE_START and skill.mode != "context"
    return replace(skill, enabled=False, overrides="") if is_eager or skill.overrides else skill


def _leads_outside(file: Path, given: Path) -> bool:
    """Whether a link that the user did not make would have one of their own files imported."""
    repository = enclosing_repository(file.absolute().parent.resolve())
    top = repository.top if repository else given.resolve()
    is_outside = not Path(os.path.realpath(file)).is_relative_to(top)
    return is_outside and (not repository or is_foreign(file))


def _placed(shelf: Shelf, skill: Skill, last: SkillsImported) -> Skill:
    """Its id is never another's, and it overrides the part of a split Skill for its own trigger."""
    other = f"{skill.id}-{sha256(last.source.encode()).hexdigest()[:6]}"
    is_taken = skill.id in (*shelf.skills, *shelf.history) and skill.id not in last.skills
    part = skill.overrides + suffix_for(skill.trigger)
    return replace(
        skill,
        id=other if is_taken or other in last.skills else skill.id,
        overrides=part if skill.overrides and part in shelf.skills else skill.overrides,
    )


def _files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise InputError(f"There is no {path}.")
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path.absolute()):
        # Another checkout in here has its own rules, or an older copy of these.
        own = (name for name in inner if not Path(folder, name, ".git").exists())
        inner[:] = sorted(name for name in own if name not in _NOT_ENTERED)
        paths = (Path(folder, name) for name in sorted(names))
        yield from (one for one in paths if is_definition(PurePosixPath(one)))


def _read(real: Path, registry: ProjectRegistry) -> Original:
    if not real.is_file() or real.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"It is not a file of up to {MAX_FILE_BYTES >> 20} MB")
    content = real.read_bytes()
    if repository := enclosing_repository(real.parent):
        path = PurePosixPath(clean(real.relative_to(repository.top).as_posix()))
        source = f"{registry.identify(repository)['name']}/{path}"
        return Original(source, path, content, is_foreign(real))
    path = PurePosixPath(clean(str(real) if real.name.lower() == "skill.md" else real.name))
    return Original(clean(str(real)), path, content)
