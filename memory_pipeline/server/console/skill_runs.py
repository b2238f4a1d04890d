"""Start a Custom Skill, follow any Skill's transcript, and see what has run."""

from uuid import uuid4

from starlette.responses import Response

from memory_pipeline.domain.errors import InputError
from memory_pipeline.index.sqlite.pagination import PAGE_SIZE
from memory_pipeline.server.console.damage import refusing_damage, showing_damage
from memory_pipeline.server.console.pages import Page, Pages
from memory_pipeline.server.console.runs import UNCHANGED, stamp_for
from memory_pipeline.server.console.skills import library, over_the_list, startable
from memory_pipeline.workflow.reports import attempt_details, skill_history, status
from memory_pipeline.workflow.skill_runs import admission, runner
from memory_pipeline.workflow.state.run_log import Damage, Run, read_or_damage

PAGES = Pages()

_VALUE = "value."
_LINES_A_PAGE = 100


@PAGES.get("/skills/{id}/start", "admin")
def form(page: Page, id: str) -> Response:
    shelf = library(page).read()
    if (skill := shelf.get(id)) not in startable(page, shelf):
        raise InputError(f"{skill.name} is not an enabled Custom Skill of this node.")
    values = {"skill": skill, "known": admission.FACTS, "request_id": uuid4().hex}
    return over_the_list(page, "start", shelf, **values)


@PAGES.post("/skills/{id}/start", "admin")
def start(page: Page, id: str) -> Response:
    """The form's request id makes a second click, or a retry, launch nothing more."""
    given = {name[len(_VALUE) :]: page[name] for name in page.fields if name.startswith(_VALUE)}
    filled = {name: value for name, value in given.items() if value}
    run, _ = admission.queue(library(page), admission.SkillRequest(id, filled, page["request_id"]))
    return page.done(page.url("skill-runs", run.name))


@PAGES.get("/skill-runs")
def history(page: Page) -> Response:
    wanted = page.number("after") + PAGE_SIZE + 1
    found = skill_history.history(page.store.home, page.project, limit=wanted)
    return page.show("skill_runs", found=page.paged(found.runs), damaged=found.damaged)


@PAGES.get("/skill-runs/{name}")
@showing_damage("skill-runs")
def follow(page: Page, name: str) -> Response:
    if page.has_seen(stamp := stamp_for(page, name)):
        return Response(status_code=UNCHANGED)
    report = skill_history.report(run := _named(page, name), page["agent"])
    prompt = read_or_damage(run, lambda _: attempt_details.prompt_of(run, report.agent))
    return page.show(
        "skill_run",
        report=report,
        lines=page.paged(report.transcript, _LINES_A_PAGE, last=True),
        prompt="" if isinstance(prompt, Damage) else prompt,
        faults=[prompt.reason] if isinstance(prompt, Damage) else [],
        waits=status.WAIT_MESSAGES,
        stamp=stamp,
    )


@PAGES.post("/skill-runs/{name}/stop", "admin")
@refusing_damage
def stop(page: Page, name: str) -> Response:
    runner.cancel(_named(page, name))
    return page.done(page.url("skill-runs", name), "Stopped.")


def _named(page: Page, name: str) -> Run:
    return skill_history.find_skill_run(page.store.home, page.project, name, anywhere=False)
