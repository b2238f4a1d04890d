"""The line of a result that shows why it matched."""

import re
from bisect import bisect_right
from collections.abc import Iterable

from memory_pipeline.index.bm25_terms import matching_spans

LENGTH = 240
_LEAD = 40
_HEADING = re.compile(r"\A {0,3}#{1,6} .*\n(?=\s*\S)")


def snippet(text: str, title: str, terms: Iterable[str]) -> tuple[str, list[tuple[int, int]]]:
    """One line from where the most terms match, and the offsets of the matches in it."""
    heading = _HEADING.match(text)
    if heading and heading[0].strip(" #\n") in title:
        text = text[heading.end() :]
    text = " ".join(text.split())
    spans = list(matching_spans(text, frozenset(terms)))
    start = _best_start(text, spans)
    end = start + LENGTH
    if end < len(text):
        end = max(text.rfind(" ", start, end + 1), end - _LEAD)
    before, after = "..." if start else "", "..." if end < len(text) else ""
    shift = len(before) - start
    shown = [
        (max(a, start) + shift, min(b, end) + shift) for a, b in spans if a < end and b > start
    ]
    return f"{before}{text[start:end]}{after}", shown


def _best_start(text: str, spans: list[tuple[int, int]]) -> int:
    ends = [end for _, end in spans]
    words = [text[start:end].lower() for start, end in spans]

    def variety(first: int) -> int:
        last = bisect_right(ends, spans[first][0] + LENGTH - 2 * _LEAD)
        return len(set(words[first:last]))

    if not spans or len(text) <= LENGTH:
        return 0
    match = spans[max(range(len(spans)), key=variety)][0]
    earliest = min(match - _LEAD, len(text) - LENGTH)
    if earliest <= 0:
        return 0
    return text.find(" ", earliest, match) + 1 or earliest
