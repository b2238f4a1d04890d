"""The pages of failures and their fixes."""

import time

from starlette.responses import Response

from memory_pipeline.errors import UnknownIdError, disk_faults
from memory_pipeline.memory import browsing
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.trends import DAY, trends, without_a_fix
from memory_pipeline.memory.lessons import correcting
from memory_pipeline.server.console.chart import chart
from memory_pipeline.server.console.memory import own_record
from memory_pipeline.server.console.pages import Page, Pages

PAGES = Pages()

_MOST_UNFIXED = 8


@PAGES.get("/lessons")
def lessons(page: Page) -> Response:
    found = browsing.lessons(page.store, page["tool"], page.cursor(), live=not page["withdrawn"])
    return page.show("lessons", found=found, tools=browsing.tools(page.store))


@PAGES.get("/failures")
def failures(page: Page) -> Response:
    folded = trends(page.store)
    return page.show(
        "failures",
        chart=chart(folded.days, int(time.time() // DAY), page["period"]),
        unfixed=without_a_fix(page.visit.stores, folded, _MOST_UNFIXED),
        has_any=bool(folded.signatures),
    )


@PAGES.get("/look-up")
def look_up(page: Page) -> Response:
    """Empty, or on the output of a captured failure."""
    with disk_faults():
        run = Journal(page.store).run(page["failure"]) if page["failure"] else None
    return _looked_up(page, run.evidence if run else "")


@PAGES.post("/look-up", "read")
def look_up_pasted(page: Page) -> Response:
    return _looked_up(page, page["output"])


@PAGES.post("/lessons", "write")
def teach(page: Page) -> Response:
    taught = page.visit.memory.teach(page["output"], page["fix"])
    return page.done(page.url("lessons", taught.id), " ".join(["Learned.", *taught.warnings]))


@PAGES.get("/lessons/{id}")
def lesson(page: Page, id: str) -> Response:
    if not (shown := own_record(page, id)).lesson:
        raise UnknownIdError(f"There is no lesson {id} in project {page.project}.")
    summary = shown.text.partition("\nFix: ")[0].removeprefix("Error: ")
    return page.show("lesson", record=shown, lesson=shown.lesson, summary=summary)


@PAGES.post("/lessons/{id}/correct", "write")
def correct(page: Page, id: str) -> Response:
    new = correcting.correct(page.store, id, page["fix"], keep_changes=bool(page["keep"]))
    return page.done(page.url("lessons", new), "Corrected. Agents are given this fix from now on.")


@PAGES.post("/lessons/{id}/retire", "write")
def retire(page: Page, id: str) -> Response:
    correcting.retire(page.store, id)
    return page.done(page.url("lessons", id), "Retired. Agents are no longer given this fix.")


def _looked_up(page: Page, output: str) -> Response:
    memory = page.visit.memory
    signed = memory.signature(output)
    matches = memory.lookup(output, similar=True) if signed else None
    return page.show("look_up", output=output, signed=signed, matches=matches)
