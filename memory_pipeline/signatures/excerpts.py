"""The part of an output that best explains its failure."""

from collections.abc import Iterator, Sequence

from memory_pipeline.signatures.line_ranking import LineRank, OutputLine

_GAP = "..."
_LONGEST_LINE = 500
_SHOWN_CAUSES = 3


def excerpt(lines: Sequence[OutputLine], causes: Sequence[int], limit: int) -> str:
    """As many lines as fit the limit, the most telling first, in the order of the output."""
    chosen: dict[int, str] = {}
    room = limit
    for at in _by_interest(lines, causes):
        if at in chosen or not 0 <= at < len(lines) or not lines[at].text:
            continue
        text = lines[at].text[: max(_LONGEST_LINE, limit // 4)]
        cost = len(text) + 1 + (0 if at - 1 in chosen or at + 1 in chosen else len(_GAP) + 1)
        if cost <= room:
            chosen[at], room = text, room - cost
        elif room < limit // 50:
            break
    shown: list[str] = []
    last = None
    for at in sorted(chosen):
        if last is not None and any(line.text for line in lines[last + 1 : at]):
            shown.append(_GAP)
        shown.append(chosen[at])
        last = at
    return "\n".join(shown)[:limit]


def _by_interest(lines: Sequence[OutputLine], causes: Sequence[int]) -> Iterator[int]:
    """A long log's last errors are the likeliest to have ended it."""

    def latest(least: LineRank, most: LineRank = LineRank.EXCEPTION) -> list[int]:
        distinct = {
            lines[at].message: at for at in range(len(lines)) if least <= lines[at].rank <= most
        }
        return sorted(distinct.values(), reverse=True)

    shown = list(dict.fromkeys([*causes[:1], *causes[: -_SHOWN_CAUSES - 1 : -1]]))
    errors, closings = latest(LineRank.ERROR), latest(LineRank.CLOSING, LineRank.CLOSING)
    yield from shown
    yield from errors[:2]
    yield from (at + step for step in (1, -1, 2) for at in shown[:2])
    # What comes just before the news of a failure may explain it without an alarming word.
    yield from (at - step for step in range(3) for at in closings[:3])
    yield from latest(LineRank.WARNING, LineRank.COMPLAINT)[:3]
    yield from errors[:8]
    yield from (at + step for step in (1, -1, 2, -2, 3, 4, -3, 5, 6, -4) for at in shown)
    yield from causes
    yield from errors
    yield from (at + step * side for step in range(1, 40) for side in (1, -1) for at in shown)
    yield from reversed(range(len(lines)))
