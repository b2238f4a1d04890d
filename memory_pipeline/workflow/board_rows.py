"""Find what may be tasks in a board's Markdown: its lists' items and its tables' rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

WAITS = r"(?:depends[ _-]on|depends|dependencies|deps|after|blocked[ _-]by|requires)"

_LONGEST_MARK, _MOST_COLUMNS = 200, 100
_ITEM = re.compile(r"(\s{0,40}+)(?:[-*+]|\d+[.)])\s+(\[.\](?=\s))?\s*(.*)")
_HEADING = re.compile(r" {0,3}#+\s+(.*)")
_HIDDEN = re.compile(r"<!--(?:(?!<!--).)*?-->|^[ \t]*(```|~~~).*?^[ \t]*\1", re.S | re.M)
_CLAUSE = re.compile(rf"\b{WAITS}\b[*_]*:?(.*)", re.I)
_ASIDE = re.compile(
    r"[(\[]([\w ]{1,40}+)(?::[^)\]]{0,500}+)?[)\]]|\s[-\u2013\u2014]\s([\w ]{1,40}+)\W{0,40}+$"
)
_TICKS = re.compile("[\u2705\u2713\u2714]")


@dataclass
class Row:
    line: int
    text: str
    """Starts with its id, if it has one."""
    is_declared: bool
    """It has a checkbox, or a column of ids: so it is meant as a task, whatever its id is like."""
    box: str = ""
    marks: list[str] = field(default_factory=list)
    """Words for its state."""
    waits: str = ""


def rows_of(text: str) -> Iterator[Row]:
    lines = _HIDDEN.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n")
    section, heads = "", list[str]()
    for number, line in enumerate(lines, 1):
        section = found[1][:_LONGEST_MARK] if (found := _HEADING.fullmatch(line)) else section
        row = None
        if not line.lstrip().startswith("|"):
            heads = []
            row = _item(number, lines) if _ITEM.fullmatch(line) else None
        elif not heads:
            heads = [head.strip("*_` ").lower()[:_LONGEST_MARK] for head in _cells(line)]
        else:
            row = _table_row(number, dict(zip(heads, _cells(line), strict=False)))
        if row:
            row.marks += [re.sub(r"\(\d+\)", "", section), *["done"] * row.text.startswith("~~")]
            row.marks = [mark[:_LONGEST_MARK] for mark in row.marks]
            yield row


def _item(number: int, lines: list[str]) -> Row:
    """With the lines that go on from it, down to the next item that has a checkbox or a number."""
    first = _ITEM.fullmatch(lines[number - 1])
    assert first
    text, box = first[3], first[2] or ""
    marks = [aside or tail for aside, tail in _ASIDE.findall(text)] + _TICKS.findall(text)
    for line in (lines[at] for at in range(number, len(lines))):
        inner = _ITEM.fullmatch(line)
        is_deeper = len(line) - len(line.lstrip()) > len(first[1])
        if not (line.strip() and is_deeper) or (inner and re.match(r"\W*[A-Z]+-?\d", inner[3])):
            break
        text += f"\n{line.strip()}" if inner else f" {line.strip()}"
    return Row(number, text, bool(box), box, marks, " ".join(_CLAUSE.findall(text)))


def _table_row(number: int, cells: dict[str, str]) -> Row:
    states = [head for head in cells if head in ("status", "state", "done", "done?", "")]
    waits = [head for head in cells if re.search(WAITS, head)]
    ids = [head for head in cells if re.search(r"\bid\b", head) and head not in waits]
    rest = [head for head in cells if head not in (*states, *waits, *ids)]
    if "#" in rest and cells["#"].isdigit():  # Only a count, unless nothing else could be the id.
        rest.remove("#")
        ids = ids or ([] if re.match(r"\W*[A-Z]+-?\d", cells[rest[0]] if rest else "") else ["#"])
    marks = [cells[head] for head in states]
    is_ticked = cells.get("done", cells.get("done?", "")).lower() in ("x", "y", "yes", "true")
    marks += ["done"] * is_ticked + [
        word for mark in marks for word in re.findall(r"\w+", mark)[:1]
    ]
    box = next((found[0] for mark in marks if (found := re.match(r"\[.\]", mark))), "")
    text = " ".join(cells[head] for head in (*ids[:1], *rest))
    return Row(number, text, bool(ids or box), box, marks, " ".join(cells[head] for head in waits))


def _cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    return [cell.strip() for cell in cells[:_MOST_COLUMNS]]
