"""The pages of workflow runs."""

from collections.abc import Callable
from uuid import uuid4

from starlette.responses import Response

from memory_pipeline.domain.errors import (
    CheckFailedError,
    ConflictError,
    InputError,
    StoreError,
    UnknownIdError,
)
from memory_pipeline.index.sqlite.pagination import PAGE_SIZE
from memory_pipeline.server.console.pages import ConsolePage, PageHandler, PageRoutes
from memory_pipeline.server.console.skills import library, over_the_list, startable
from memory_pipeline.skills.stages import STAGES
from memory_pipeline.workflow.control import actions
from memory_pipeline.workflow.reports import attempt_details, skill_history, status
from memory_pipeline.workflow.reports.skill_history import find_skill_run
from memory_pipeline.workflow.reports.status import status_of
from memory_pipeline.workflow.skill_runs import admission, runner
from memory_pipeline.workflow.state.run_log import (
    Damage,
    DamagedRunError,
    Run,
    all_runs,
    find_run,
    read_or_damage,
    reporting_damage,
    stamp_of,
)


def showing_damage(listing: str) -> Callable[[PageHandler], PageHandler]:
    """Have a run's page say what is damaged, with a way back to the list that it is in."""

    def decorate(work: PageHandler) -> PageHandler:
        def show(page: ConsolePage, name: str) -> Response:
            try:
                with reporting_damage(name):
                    return work(page, name)
            except DamagedRunError as error:
                return page.show("damaged", here=listing, name=name, reason=str(error))

        return show

    return decorate


def refusing_damage(work: PageHandler) -> PageHandler:
    """Have an action refuse a run that cannot be read."""

    def act(page: ConsolePage, name: str) -> Response:
        try:
            with reporting_damage(name):
                status_of(find_skill_run(page.store.home, page.project, name, anywhere=False))
        except DamagedRunError as error:
            raise ConflictError(str(error)) from error
        return work(page, name)

    return act


PAGES = PageRoutes()

UNCHANGED = 204
_LAST_LINES = 40


@PAGES.get("/runs")
def runs(page: ConsolePage) -> Response:
    found = page.paged(all_runs(page.store.home, page.project))
    stamp = "+" + "".join(stamp_for(page, run.name) for run in found.items)
    if page.has_seen(stamp):
        return Response(status_code=UNCHANGED)
    rows = found.map(lambda run: read_or_damage(run, status_of))
    return page.show("runs", found=rows, stamp=stamp)


@PAGES.get("/runs/{name}")
@showing_damage("runs")
def board(page: ConsolePage, name: str) -> Response:
    if page.has_seen(stamp := stamp_for(page, name)):
        return Response(status_code=UNCHANGED)
    status = status_of(run := _named(page, name))
    columns = {stage: [one for one in status.steps if one.stage == stage] for stage in STAGES}
    return page.show("run", run=status, state=run.state, columns=columns, stamp=stamp)


@PAGES.get("/runs/{name}/step")
@showing_damage("runs")
def step(page: ConsolePage, name: str) -> Response:
    if page.has_seen(stamp := stamp_for(page, name)):
        return Response(status_code=UNCHANGED)
    status = status_of(run := _named(page, name))
    if not (step := run.state.steps.get(page["id"])):
        raise UnknownIdError(f"The run {run.name} has no step {page['id']!r:.80}.")
    chosen = step.attempts[: page.number("attempt") or None][-1:]
    attempt = attempt_details.attempt_details_of(run, chosen[0]) if chosen else None
    agents = [one.agent for one in attempt.agents] if attempt else []
    return page.show(
        "step",
        run=status,
        step=step,
        spending=attempt_details.spending(run.state, step),
        attempt=attempt,
        transcripts={agent: list(skill_history.transcript(run, agent)) for agent in agents},
        last_lines=_LAST_LINES,
        stamp=stamp,
    )


@PAGES.post("/runs/{name}/pause", "admin")
@refusing_damage
def pause(page: ConsolePage, name: str) -> Response:
    actions.pause(_named(page, name))
    return page.done(page.url("runs", name), "Pausing. The calls that are under way may end.")


@PAGES.post("/runs/{name}/cancel", "admin")
@refusing_damage
def cancel(page: ConsolePage, name: str) -> Response:
    actions.cancel(_named(page, name))
    return page.done(page.url("runs", name), "Cancelled. Its branch is kept.")


@PAGES.post("/runs/{name}/accept", "admin")
@refusing_damage
def accept(page: ConsolePage, name: str) -> Response:
    run = _named(page, name)
    try:
        branch = actions.accept(run, run.repository(), page.store.caller)
    except CheckFailedError as error:  # Which is no fault of the server's.
        raise ConflictError(str(error)) from error
    return page.done(page.url("runs", name), f"Accepted. The work is on {branch}.")


def stamp_for(page: ConsolePage, name: str) -> str:
    try:
        return stamp_of(page.store.home, page.project, name)
    except StoreError:  # The page says why, when it reads the run.
        return "damaged"


def _named(page: ConsolePage, name: str) -> Run:
    return find_run(page.store.home, page.project, name, anywhere=False)


SKILL_RUN_PAGES = PageRoutes()

_VALUE = "value."
_LINES_A_PAGE = 100


@SKILL_RUN_PAGES.get("/skills/{id}/start", "admin")
def form(page: ConsolePage, id: str) -> Response:
    shelf = library(page).read()
    if (skill := shelf.get(id)) not in startable(page, shelf):
        raise InputError(f"{skill.name} is not an enabled Custom Skill of this node.")
    values = {"skill": skill, "known": admission.FACTS, "request_id": uuid4().hex}
    return over_the_list(page, "start", shelf, **values)


@SKILL_RUN_PAGES.post("/skills/{id}/start", "admin")
def start(page: ConsolePage, id: str) -> Response:
    """The form's request id makes a second click, or a retry, launch nothing more."""
    given = {name[len(_VALUE) :]: page[name] for name in page.fields if name.startswith(_VALUE)}
    filled = {name: value for name, value in given.items() if value}
    run, _ = admission.queue(library(page), admission.SkillRequest(id, filled, page["request_id"]))
    return page.done(page.url("skill-runs", run.name))


@SKILL_RUN_PAGES.get("/skill-runs")
def history(page: ConsolePage) -> Response:
    wanted = page.number("after") + PAGE_SIZE + 1
    found = skill_history.history(page.store.home, page.project, limit=wanted)
    return page.show("skill_runs", found=page.paged(found.runs), damaged=found.damaged)


@SKILL_RUN_PAGES.get("/skill-runs/{name}")
@showing_damage("skill-runs")
def follow(page: ConsolePage, name: str) -> Response:
    if page.has_seen(stamp := stamp_for(page, name)):
        return Response(status_code=UNCHANGED)
    report = skill_history.report(run := _find_skill_run(page, name), page["agent"])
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


@SKILL_RUN_PAGES.post("/skill-runs/{name}/stop", "admin")
@refusing_damage
def stop(page: ConsolePage, name: str) -> Response:
    runner.cancel(_find_skill_run(page, name))
    return page.done(page.url("skill-runs", name), "Stopped.")


def _find_skill_run(page: ConsolePage, name: str) -> Run:
    return skill_history.find_skill_run(page.store.home, page.project, name, anywhere=False)
