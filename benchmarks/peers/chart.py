"""One SVG of bars. It has its own background, so that it reads on a light page and a dark one."""

from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.peers.bench import Figure
from benchmarks.peers.results import format_value
from benchmarks.peers.systems import POIMEN

PANELS = {
    "Search from a fresh process": "lower",
    "Ingest": "higher",
    "Warm search, 300 records": "lower",
    "Warm search, 10,000 records": "lower",
    "nDCG@10, mean": "higher",
    "Failures recognised, development set": "higher",
    "Wrong fixes, development set": "lower",
    "Look-up from a fresh process": "lower",
}
"""The figures that are drawn, two to a row, and which way is better."""

_MARGIN, _PANEL, _LABEL, _BAR, _ROW = 20, 430, 122, 185, 22
_STYLE = """
svg { --page: #ffffff; --ink: #1f2328; --faint: #59636e; --own: #0969da; --peer: #9aa4af }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --ink: #e6edf3; --faint: #9198a1; --own: #4493f8; --peer: #59636e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink) }
.title { font-weight: 600 }
.hint { font-weight: 400; fill: var(--faint) }
.page { fill: var(--page) }
.own { fill: var(--own) }
.peer { fill: var(--peer) }
"""


def draw(figures: Mapping[str, Figure]) -> str:
    drawn = [figures[name] for name in PANELS]
    parts, top = [], _MARGIN
    for row in zip(drawn[::2], drawn[1::2], strict=True):
        for column, figure in enumerate(row):
            place = f"translate({_MARGIN + column * _PANEL} {top})"
            parts += [f'<g transform="{place}">', *_panel(figure), "</g>"]
        top += _ROW * (1 + max(len(figure.values) for figure in row)) + _MARGIN
    size = f"0 0 {2 * _PANEL + _MARGIN} {top}"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" role="img">',
            "<title>Poimen beside mem0, Chroma and fixcache</title>",
            f"<style>{_STYLE}</style>",
            '<rect class="page" width="100%" height="100%" rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _panel(figure: Figure) -> Iterator[str]:
    hint = f'<tspan class="hint" dx="8">{PANELS[figure.name]} is better</tspan>'
    yield f'<text class="title" y="12">{escape(figure.name)}{hint}</text>'
    longest = max(figure.values.values()) or 1
    for row, (system, value) in enumerate(figure.values.items(), 1):
        y, width = row * _ROW, max(round(_BAR * value / longest), 1)
        kind = "own" if system.startswith(POIMEN) else "peer"
        yield f'<text y="{y + 12}">{escape(system)}</text>'
        yield f'<rect class="{kind}" x="{_LABEL}" y="{y}" width="{width}" height="15" rx="2"/>'
        label = format_value(value, figure.unit)
        yield f'<text x="{_LABEL + width + 6}" y="{y + 12}">{label}</text>'
