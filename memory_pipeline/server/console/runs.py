"""The pages of workflow runs."""

from starlette.responses import Response

from memory_pipeline.domain.errors import (
    CheckFailedError,
    ConflictError,
    StoreError,
    UnknownIdError,
)
from memory_pipeline.server.console.damage import refusing_damage, showing_damage
from memory_pipeline.server.console.pages import Page, Pages
from memory_pipeline.skills.stages import STAGES
from memory_pipeline.workflow.control import actions
from memory_pipeline.workflow.reports import attempt_details, skill_history
from memory_pipeline.workflow.reports.status import status_of
from memory_pipeline.workflow.state.run_log import Run, all_runs, find_run, read_or_damage, stamp_of

PAGES = Pages()

UNCHANGED = 204
_LAST_LINES = 40


@PAGES.get("/runs")
def runs(page: Page) -> Response:
    found = page.paged(all_runs(page.store.home, page.project))
    stamp = "+" + "".join(stamp_for(page, run.name) for run in found.items)
    if page.has_seen(stamp):
        return Response(status_code=UNCHANGED)
    rows = found.map(lambda run: read_or_damage(run, status_of))
    return page.show("runs", found=rows, stamp=stamp)


@PAGES.get("/runs/{name}")
@showing_damage("runs")
def board(page: Page, name: str) -> Response:
    if page.has_seen(stamp := stamp_for(page, name)):
        return Response(status_code=UNCHANGED)
    status = status_of(run := _named(page, name))
    columns = {stage: [one for one in status.steps if one.stage == stage] for stage in STAGES}
    return page.show("run", run=status, state=run.state, columns=columns, stamp=stamp)


@PAGES.get("/runs/{name}/step")
@showing_damage("runs")
def step(page: Page, name: str) -> Response:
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
def pause(page: Page, name: str) -> Response:
    actions.pause(_named(page, name))
    return page.done(page.url("runs", name), "Pausing. The calls that are under way may end.")


@PAGES.post("/runs/{name}/cancel", "admin")
@refusing_damage
def cancel(page: Page, name: str) -> Response:
    actions.cancel(_named(page, name))
    return page.done(page.url("runs", name), "Cancelled. Its branch is kept.")


@PAGES.post("/runs/{name}/accept", "admin")
@refusing_damage
def accept(page: Page, name: str) -> Response:
    run = _named(page, name)
    try:
        branch = actions.accept(run, run.repository(), page.store.caller)
    except CheckFailedError as error:  # Which is no fault of the server's.
        raise ConflictError(str(error)) from error
    return page.done(page.url("runs", name), f"Accepted. The work is on {branch}.")


def stamp_for(page: Page, name: str) -> str:
    try:
        return stamp_of(page.store.home, page.project, name)
    except StoreError:  # The page says why, when it reads the run.
        return "damaged"


def _named(page: Page, name: str) -> Run:
    return find_run(page.store.home, page.project, name, anywhere=False)
