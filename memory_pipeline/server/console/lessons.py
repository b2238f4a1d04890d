"""The console's pages for lessons, error look-up, the report, and the chart of failures."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from itertools import accumulate, islice
from typing import NamedTuple, get_args

from starlette.responses import Response

from memory_pipeline.config.locations import home_owner
from memory_pipeline.domain.errors import UnknownIdError, disk_faults
from memory_pipeline.domain.lessons import ADVICE, KINDS
from memory_pipeline.index.sqlite.pagination import PAGE_SIZE
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.lessons import writer
from memory_pipeline.memory.lessons.activity_report import (
    DAY,
    FailureStatus,
    Metric,
    activity_stats,
    build_report,
    errors_with_advice,
)
from memory_pipeline.memory.lessons.brief import build_brief
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader
from memory_pipeline.memory.lessons.listing import parse_kind, promote
from memory_pipeline.memory.lessons.lookup import as_match
from memory_pipeline.memory.search import records
from memory_pipeline.server.console.memory import own_record
from memory_pipeline.server.console.pages import ConsolePage, PageRoutes

_FAILURE_KINDS: tuple[FailureStatus, ...] = get_args(FailureStatus)
PERIODS = {"month": (30, 1), "year": (52, 7)}
"""For each period of the chart, the number of bars and the days in each bar."""

PAGES = PageRoutes()


@PAGES.get("/lessons")
def lessons(page: ConsolePage) -> Response:
    kind, is_live = page["kind"], not page["withdrawn"]
    usual = ADVICE if is_live and not kind else KINDS
    kinds = usual if kind in ("", "all") else [parse_kind(kind)]
    found = records.browse_lessons(page.store, page["tool"], kinds, page.cursor(), live=is_live)
    foreign = LessonReader.of(page.store).foreign_advice() if is_live and not found.previous else []
    matches = (match for match in map(as_match, foreign) if match.kind in kinds)
    foreign_matches = [match for match in matches if page["tool"] in ("", match.tool)]
    tools = records.lesson_tools(page.store)
    return page.show("lessons", found=found, travelled=foreign_matches[:PAGE_SIZE], tools=tools)


@PAGES.get("/failures")
def failures(page: ConsolePage) -> Response:
    stats = activity_stats(page.store)
    unfixed = (error for error, known in errors_with_advice(page.visit.stores, stats) if not known)
    return page.show(
        "failures",
        chart=chart(stats.days, int(time.time() // DAY), page["period"]),
        unfixed=page.paged(list(islice(unfixed, page.number("after") + PAGE_SIZE + 1))),
        has_any=bool(stats.signatures),
    )


@PAGES.get("/report")
def show_report(page: ConsolePage) -> Response:
    stores = page.visit.stores
    report = build_report(stores, page["since"] or None)
    return page.show("report", report=report, brief=build_brief(stores, None))


@PAGES.get("/look-up")
def look_up(page: ConsolePage) -> Response:
    """Show the error look-up form, filled with a captured failure's output if one is named."""
    with disk_faults():
        run = CaptureLog(page.store).run(page["failure"]) if page["failure"] else None
    return _show_lookup(page, run.evidence if run else "")


@PAGES.post("/look-up", "read")
def look_up_pasted(page: ConsolePage) -> Response:
    return _show_lookup(page, page["output"])


@PAGES.post("/lessons", "write")
def teach(page: ConsolePage) -> Response:
    taught = page.visit.memory.teach(page["output"], page["fix"])
    verdict = "Learned." if taught.state == "live" else "Nothing was changed."
    return page.done(page.url("lessons", taught.id), " ".join([verdict, *taught.warnings]))


@PAGES.get("/lessons/{id}")
def lesson(page: ConsolePage, id: str) -> Response:
    if not (shown := own_record(page, id)).lesson:
        raise UnknownIdError(f"There is no lesson {id} in project {page.project}.")
    summary = shown.text.partition("\n")[0].removeprefix("Error: ")
    is_owner = page.store.caller.id == home_owner().id
    values = {"record": shown, "lesson": shown.lesson, "summary": summary, "is_owner": is_owner}
    return page.show("lesson", **values)


@PAGES.post("/lessons/{id}/correct", "write")
def correct(page: ConsolePage, id: str) -> Response:
    new = writer.replace_fix(page.store, id, page["fix"], keep_changes=bool(page["keep"]))
    return page.done(page.url("lessons", new), "Corrected. Agents are given this fix from now on.")


@PAGES.post("/lessons/{id}/retire", "write")
def retire(page: ConsolePage, id: str) -> Response:
    writer.retire(page.store, id)
    return page.done(page.url("lessons", id), "Retired. Agents are no longer given this fix.")


@PAGES.post("/lessons/{id}/promote", "write")
def promote_lesson(page: ConsolePage, id: str) -> Response:
    lesson = promote(page.store, id, undo=False)
    return page.done(page.url("lessons", lesson.id), "It applies in all of your projects.")


def _show_lookup(page: ConsolePage, output: str) -> Response:
    memory = page.visit.memory
    signed = memory.signature(output)
    matches = memory.lookup(output, similar=True) if signed else None
    return page.show("look_up", output=output, signed=signed, matches=matches)


class Bar(NamedTuple):
    """One bar of the failures chart: the counts for the days from `start`."""

    start: date
    counts: Counter[Metric]

    def stacked(self) -> list[tuple[FailureStatus, int, int]]:
        """Return each kind of failure with its height and cumulative height, from the bottom."""
        heights = [self.counts[kind] for kind in _FAILURE_KINDS]
        return list(zip(_FAILURE_KINDS, heights, accumulate(heights), strict=True))


class Chart(NamedTuple):
    bars: list[Bar]

    def top(self) -> int:
        return max(sum(bar.counts[kind] for kind in _FAILURE_KINDS) for bar in self.bars)

    def totals(self) -> dict[Metric, int]:
        """Return the total failures of each kind, and how many applied fixes worked and failed."""
        names: list[Metric] = [*_FAILURE_KINDS, "worked", "failed"]
        return {name: sum(bar.counts[name] for bar in self.bars) for name in names}


def chart(days: Mapping[int, Mapping[Metric, int]], today: int, period: str) -> Chart:
    """Group daily counts into the bars of a period that ends today. Days count from 1970."""
    count, width = PERIODS.get(period, PERIODS["month"])
    bars = []
    for first in range(today - count * width + 1, today + 1, width):
        counts = sum((Counter(days.get(first + n, {})) for n in range(width)), Counter[Metric]())
        bars.append(Bar(date(1970, 1, 1) + timedelta(first), counts))
    return Chart(bars)
