"""The routes under /skills. A Skill runs code, so whatever changes or starts one needs admin."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import PurePosixPath
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from memory_pipeline.domain.errors import InputError
from memory_pipeline.memory.admin.streams import SKILLS, stream
from memory_pipeline.memory.operations import Request, Strict
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.transfer.archive import Archive
from memory_pipeline.server.endpoints import Routes
from memory_pipeline.server.host import ProjectView
from memory_pipeline.skills import importer, listing
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.provenance import TokenMarks, TokenReach
from memory_pipeline.skills.skill import Skill, Value
from memory_pipeline.skills.skill_file import parse_skill, skill_of
from memory_pipeline.system.text import clean
from memory_pipeline.system.yaml_files import YamlDocument
from memory_pipeline.workflow.reports import skill_history
from memory_pipeline.workflow.skill_runs import admission, runner
from memory_pipeline.workflow.state.run_log import Run

ROUTES = Routes()
route = ROUTES.add

_Revision = Annotated[int, Meta(ge=0, le=10**9)] | None


class ListSkills(Request, frozen=True):
    method = "GET"
    route = "/skills"


class ListTriggers(Request, frozen=True):
    method = "GET"
    route = "/skills/triggers"


class ShowSkill(Request, frozen=True):
    method = "GET"
    route = "/skills/show"
    id: str


class SaveSkill(Request, frozen=True):
    route = "/skills/save"
    skill: dict[str, Any] | None = None
    text: str | None = None
    revision: _Revision = None


class CloneSkill(Request, frozen=True):
    route = "/skills/clone"
    id: str
    new: str


class EnableSkill(Request, frozen=True):
    route = "/skills/enable"
    id: str
    revision: _Revision = None


class DisableSkill(EnableSkill, frozen=True):
    route = "/skills/disable"


class RemoveSkill(EnableSkill, frozen=True):
    route = "/skills/remove"


class SentFile(Strict, frozen=True):
    path: Annotated[str, Meta(min_length=1, max_length=1000)]
    text: str


class ImportSkills(Request, frozen=True):
    route = "/skills/import"
    files: Annotated[list[SentFile], Meta(max_length=200)]


class TriggerSkill(Request, frozen=True):
    route = "/skills/trigger"
    id: str
    parameters: dict[str, Value] = {}
    request_id: str = ""


class ListSkillRuns(Request, frozen=True):
    method = "GET"
    route = "/skills/runs"
    skill: str = ""


class ShowSkillRun(Request, frozen=True):
    method = "GET"
    route = "/skills/status"
    run: str
    skill: str = ""


class CancelSkillRun(Request, frozen=True):
    route = "/skills/cancel"
    run: str


class PauseSkills(Request, frozen=True):
    route = "/skills/pause"
    paused: bool = True


@route("read", "lookup")
def list_skills(visit: ProjectView, body: ListSkills) -> listing.SkillList:
    """The project's Skills, as `poimen skills list`."""
    return listing.skill_list(_library(visit).read(), visit.store.project, _node(visit))


@route("read", "lookup")
def list_triggers(visit: ProjectView, body: ListTriggers) -> listing.Triggers:
    """The triggers, each with the Skills that apply on the server's node."""
    return listing.triggers(_library(visit).read(), _node(visit))


@route("read", "lookup")
def show_skill(visit: ProjectView, body: ShowSkill) -> listing.ShownSkill:
    """A Skill with its revision and its history."""
    return listing.show(_library(visit).read(), body.id, _node(visit))


@route("admin", "lessons")
def save_skill(visit: ProjectView, body: SaveSkill) -> listing.ShownSkill:
    """Save a Skill from its fields, or from the text of its file. 409 if the revision is stale."""
    if (body.skill is None) == (body.text is None):
        raise InputError("Give either `skill` or `text`.")
    skill = (
        skill_of(YamlDocument("`skill`", body.skill))
        if body.text is None
        else parse_skill("`text`", clean(body.text))
    )
    return _shown(visit, _library(visit).save(skill, body.revision))


@route("admin", "lessons")
def clone_skill(visit: ProjectView, body: CloneSkill) -> listing.ShownSkill:
    """Copy a Skill under a new id."""
    return _shown(visit, _library(visit).clone(body.id, body.new))


@route("admin", "lessons")
def enable_skill(visit: ProjectView, body: EnableSkill) -> listing.ShownSkill:
    """Switch a Skill on."""
    return _shown(visit, _library(visit).switch(body.id, enabled=True, revision=body.revision))


@route("admin", "lessons")
def disable_skill(visit: ProjectView, body: DisableSkill) -> listing.ShownSkill:
    """Switch a Skill off."""
    return _shown(visit, _library(visit).switch(body.id, enabled=False, revision=body.revision))


@route("admin", "lessons")
def remove_skill(visit: ProjectView, body: RemoveSkill) -> listing.ShownSkill:
    """Remove a Skill. Its history is kept."""
    return _shown(visit, _library(visit).remove(body.id, body.revision))


@route("admin", "upkeep", is_bulk=True)
def import_skills(visit: ProjectView, body: ImportSkills) -> importer.SkillImportReport:
    """Turn the files in the body into context Skills. A path is only a name, never opened."""
    sent = (
        importer.InstructionFile(one.path, PurePosixPath(one.path), one.text.encode())
        for one in body.files
    )
    return importer.import_files(_library(visit), sent)


@route("admin", "upkeep", creates=True)
def trigger_skill(visit: ProjectView, body: TriggerSkill) -> skill_history.SkillRunReport:
    """Queue a Custom Skill on the server. 201 for a new run, and 200 for a known request id."""
    request = admission.SkillRequest(body.id, body.parameters, body.request_id)
    run, is_new = admission.queue(_library(visit), request)
    return skill_history.report(run, created=is_new)


@route("read", "query")
def list_skill_runs(visit: ProjectView, body: ListSkillRuns) -> skill_history.SkillHistory:
    """The last 200 Skills that ran, newest first."""
    return skill_history.history(visit.store.home, visit.store.project, body.skill)


@route("read", "lookup")
def show_skill_run(visit: ProjectView, body: ShowSkillRun) -> skill_history.SkillRunReport:
    """A Skill's run, with its transcript."""
    return skill_history.report(_run(visit, body.run), body.skill)


@route("admin", "upkeep")
def cancel_skill_run(visit: ProjectView, body: CancelSkillRun) -> skill_history.SkillRunReport:
    """End a Skill's run."""
    runner.cancel(run := _run(visit, body.run))
    return skill_history.report(run)


@route("admin", "upkeep")
def pause_skills(visit: ProjectView, body: PauseSkills) -> listing.SkillList:
    """Have Custom and start Skills wait, or go on."""
    library = _library(visit)
    if body.paused:
        library.pause(paused=True)
    else:
        admission.resume(library)
    return listing.skill_list(library.read(), library.project, _node(visit))


def _library(visit: ProjectView) -> SkillLibrary:
    return SkillLibrary.used_by(visit.store.caller, visit.store.home, visit.store.project)


def _node(visit: ProjectView) -> str:
    return visit.store.settings.node_name()


def _shown(visit: ProjectView, skill: Skill) -> listing.ShownSkill:
    return listing.describe(_library(visit).read(), skill, _node(visit))


def _run(visit: ProjectView, name: str) -> Run:
    return skill_history.find_skill_run(visit.store.home, visit.store.project, name, anywhere=False)


def mark_contents(store: Store, content: bytes) -> None:
    if not (reach := TokenReach.of(store.caller)):
        return
    (archive := Archive(BytesIO(content))).check()
    skills, runs = (TokenMarks(store.home, store.project, kind) for kind in ("skills", "runs"))
    for id in set(_new_skills(store, archive)):
        skills.add(id, reach)
    for name in archive.runs():
        ours, end = list(stream(store, name).read()), archive.manifest.streams[name]
        is_left_alone = ours and (not ours[0].amended or ours[-1].position == end)
        if not is_left_alone:
            runs.add(name, reach)


def _new_skills(store: Store, archive: Archive) -> Iterator[str]:
    known = {(entry.digest, entry.data) for entry in stream(store, SKILLS).read()}
    for entry in archive.entries(SKILLS):
        if entry.type == "SkillSaved" and (entry.digest, entry.data) not in known:
            with suppress(KeyError, TypeError):  # Such an event is no Skill to anything else.
                yield str(msgspec.json.decode(entry.data)["skill"]["id"])
