"""The chart of failures over time, as numbers for the template to draw."""

from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from itertools import accumulate
from typing import NamedTuple, get_args

from memory_pipeline.memory.capture.trends import Count, Kind

KINDS: tuple[Kind, ...] = get_args(Kind)
PERIODS = {"month": (30, 1), "year": (52, 7)}
"""How many bars, of how many days each."""


class Bar(NamedTuple):
    start: date
    counts: Counter[Count]

    def stacked(self) -> list[tuple[Kind, int, int]]:
        """From the bottom: each kind, its height, and how high it reaches."""
        heights = [self.counts[kind] for kind in KINDS]
        return list(zip(KINDS, heights, accumulate(heights), strict=True))


class Chart(NamedTuple):
    bars: list[Bar]

    def top(self) -> int:
        return max(sum(bar.counts[kind] for kind in KINDS) for bar in self.bars)

    def totals(self) -> dict[Count, int]:
        """Return the failures of each kind, then the outcomes of the fixes that were applied."""
        names: list[Count] = [*KINDS, "worked", "failed"]
        return {name: sum(bar.counts[name] for bar in self.bars) for name in names}


def chart(days: Mapping[int, Mapping[Count, int]], today: int, period: str) -> Chart:
    count, width = PERIODS.get(period, PERIODS["month"])
    return Chart(
        [
            Bar(
                date(1970, 1, 1) + timedelta(first),
                sum((Counter(days.get(first + n, {})) for n in range(width)), Counter()),
            )
            for first in range(today - count * width + 1, today + 1, width)
        ]
    )
