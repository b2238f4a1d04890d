"""Report what memory did on this machine, and which mistakes still repeat."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from itertools import islice

from memory_pipeline.domain.errors import InputError
from memory_pipeline.log.file_log import timestamp
from memory_pipeline.memory.capture.trends import DAY, Recurring, Trends, trends, trends_since
from memory_pipeline.memory.lessons.advice import CONVERSATIONS_TO_RECUR
from memory_pipeline.memory.lessons.reader import Known, LessonReader
from memory_pipeline.memory.lessons.results import Repeating, Report
from memory_pipeline.memory.lessons.signing import reading_lessons
from memory_pipeline.memory.store import Store

_UNITS = {"m": 60, "h": 60 * 60, "d": DAY, "w": 7 * DAY}
_SPAN = r"(\d{1,5}) ?(m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)(?: ago)?"
_MAX_REPEATING = 20


def report(stores: Sequence[Store], since: str | None) -> Report:
    start = None if since is None else parse_since(since)
    folded = trends(stores[0]) if start is None else trends_since(stores[0], start)
    repeating = (
        Repeating(
            summary=error.summary,
            command=error.command,
            conversations=error.conversations,
            failures=error.count,
            lesson=known.id if known else None,
            project=known.project if known else None,
        )
        for error, known in with_advice(stores, folded)
        if error.conversations >= CONVERSATIONS_TO_RECUR and (known or not error.is_own_code)
    )
    return Report(
        since=None if start is None else timestamp(start),
        briefs=folded.total("briefs"),
        warnings=folded.total("warnings"),
        held=folded.total("held"),
        failures=sum(error.count for error in folded.signatures.values()),
        shown=folded.total("answered"),
        applied=folded.total("worked") + folded.total("failed"),
        worked=folded.total("worked"),
        repeating=list(islice(repeating, _MAX_REPEATING)),
    )


def with_advice(
    stores: Sequence[Store], folded: Trends
) -> Iterator[tuple[Recurring, Known | None]]:
    """Yield each error, the most frequent first, with its advice if it has any."""
    foreign = LessonReader.of(stores[0]).foreign_advice()
    with ExitStack() as opened:
        indexes = {store.project: opened.enter_context(reading_lessons(store)) for store in stores}
        for error in sorted(folded.signatures.values(), key=lambda seen: (-seen.count, -seen.time)):
            found = [
                Known(project, signed)
                for project, index in indexes.items()
                for signed in index.lessons.with_cause_keys(error.keys)
            ]
            found += [known for known in foreign if known.signed.keys().issubset(error.keys)]
            yield error, next((known for known in found if known.signed.is_advice), None)


def parse_since(given: object) -> float:
    """Return the time that a span, such as `7d`, or a local date or time stands for."""
    text = str(given).strip()
    if span := re.fullmatch(_SPAN, text.lower()):
        return max(time.time() - int(span[1]) * _UNITS[span[2][0]], 0)
    try:
        return max(datetime.fromisoformat(text).timestamp(), 0)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{text[:40]!r} is not a time. Give a span such as 12h, 7d or 4w, or a date such as "
            "2026-03-01."
        ) from error
