"""Read a repository's board, `tasks/INDEX.md` and its task files, as phases and steps."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from memory_pipeline.errors import InputError
from memory_pipeline.workflow.definition import Phase
from memory_pipeline.workflow.reading import VERSION, canonical
from memory_pipeline.yaml_files import Document, read_text

INDEX = "tasks/INDEX.md"

_ID = re.compile(r"[A-Za-z]{0,10}-?\d+(?:\.\d+)*[a-z]?")
_WORD = re.compile(r"\w+(?:[.-]\w+)*", re.ASCII)
_LINK = re.compile(r"\[([^\]]*)\]\(([^)#\s]*)[^)]*\)")
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+(\[.\]\s)?(.*)")
_WAITS = r"(?:depends[ _-]on|depends|dependencies|deps|after|blocked[ _-]by|requires)"
_CLAUSE = re.compile(rf"\b{_WAITS}\b[*_]*:?(.*)", re.I)
_FIELD = re.compile(rf"^[\s*_#-]*{_WAITS}[*_]*(?::|$)(.*(?:\s*\n[ \t]*[-*] .*)*)", re.I | re.M)
_STATUS = re.compile(r"^[\s*_-]*status[*_]*:(.*)", re.I | re.M)
_DONE = re.compile(r"\W*(?:\[x\]|\u2705|\u2714|(?:done|completed?|finished|merged|closed)\b)", re.I)
_HELD = re.compile(r"\W*(?:\[[-~]\]|(?:blocked|on hold|cancell?ed|skipped|dropped)\b)", re.I)


class Board(NamedTuple):
    text: str
    phases: tuple[Phase, ...]


class _Row(NamedTuple):
    title: str
    """Starts with the id."""
    marks: list[str]
    """Each may say that the task is done, or held."""
    waits: str
    line: str


class _Task(NamedTuple):
    goal: str
    is_done: bool
    is_held: bool
    waits: str


def read_board(top: Path) -> Board:
    """The tasks that are open. One that is held is left out, with those that wait for it."""
    index = top / INDEX
    text, tasks = read_text(index), dict[str, _Task]()
    files = sorted(path for path in index.parent.rglob("*.md") if path != index)
    for number, row in _rows(text):
        words = _WORD.findall(_LINK.sub(r"\1", row.title))
        file = _file_of(words[0], row.line, index.parent, files) if words else None
        if words and (_ID.fullmatch(words[0]) or (file and file.stem == words[0])):
            if words[0] in tasks:
                raise InputError(f"{index}:{number}: Duplicate task id {words[0]!r}.")
            tasks[words[0]] = _task(row, file, top)
    after = {id: _awaited(id, task.waits, tasks, index) for id, task in tasks.items()}
    held = {id for id, task in tasks.items() if task.is_held and not task.is_done}
    open_ = {id for id, task in tasks.items() if not task.is_done} - held
    while more := {id for id in open_ if held & after[id]}:
        held, open_ = held | more, open_ - more
    if not open_:
        state = "no task that is open" if tasks else "no list or table of tasks with ids like T0.1"
        raise InputError(f"{index} has {state}.")
    steps = [
        {"id": id, "goal": task.goal, "after": sorted(after[id] & open_)}
        for id, task in tasks.items()
        if id in open_
    ]
    document = Document(str(index), {"version": VERSION, "phases": _phases(steps)})
    return Board(text, canonical(document, top).phases)


def _rows(text: str) -> Iterator[tuple[int, _Row]]:
    heads: list[str] = []
    is_code = False
    for number, line in enumerate(text.splitlines(), 1):
        is_code ^= line.lstrip().startswith(("```", "~~~"))
        if is_code or not line.lstrip().startswith("|"):
            heads = []
            if not is_code and (item := _ITEM.fullmatch(line)):
                marks = [item[1] or "", *re.findall(r"[(\[]\w[^)\]]*|[\u2705\u2714]", item[2])]
                marks += re.findall(r"\s[-\u2013\u2014]\s(\w+)\W*$", item[2])
                waits = " ".join(_CLAUSE.findall(item[2]))
                yield number, _Row(item[2], [one for one in marks if " by" not in one], waits, line)
        elif not heads:
            heads = _cells(line.lower())
        else:
            yield number, _table_row(dict(zip(heads, _cells(line), strict=False)), line)


def _table_row(cells: dict[str, str], line: str) -> _Row:
    marks = [head for head in cells if re.search("status|state|done|^$", head)]
    waits = [head for head in cells if re.search(_WAITS, head)]
    rest = [head for head in cells if head not in (*marks, *waits, "#")]
    title = " ".join(cells[head] for head in sorted(rest, key=lambda head: head != "id"))
    return _Row(title, [cells[one] for one in marks], " ".join(cells[one] for one in waits), line)


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip().strip("|"))]


def _file_of(id: str, line: str, folder: Path, files: list[Path]) -> Path | None:
    """The file that is named for a task, or else the first one that its line links to."""
    named = (file for file in files if re.fullmatch(rf"{re.escape(id)}([-_ ]\D.*)?", file.stem))
    linked = (folder / unquote(target) for _, target in _LINK.findall(line)[:1])
    return min(named, key=lambda one: len(one.stem), default=None) or next(
        (file for file in linked if file in files), None
    )


def _task(row: _Row, file: Path | None, top: Path) -> _Task:
    if file and not file.resolve().is_relative_to(top.resolve()):
        raise InputError(f"{file} leads outside the repository.")
    text = read_text(file) if file else ""
    marks = [*row.marks, *_STATUS.findall(text)[:1]]
    return _Task(
        _LINK.sub(r"\1", row.title) + f"\n\n{text}",
        any(map(_DONE.match, marks)),
        any(map(_HELD.match, marks)),
        " ".join([row.waits, *_FIELD.findall(text)]),
    )


def _awaited(id: str, waits: str, tasks: dict[str, _Task], index: Path) -> set[str]:
    """Prose may follow a word like "after", so only what looks like one of the ids must be one."""
    words = set(_WORD.findall(_LINK.sub(r"\1", waits))) - {id}
    shapes = {re.sub(r"\d+", "0", known) for known in tasks if not known[0].isdigit()}
    for word in sorted(words - tasks.keys()):
        if re.sub(r"\d+", "0", word) in shapes and not tasks[id].is_done:
            raise InputError(f"{index}: {id} waits for {word}, which is not on the board.")
    return words & tasks.keys()


def _phases(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """T0.1 and T0.2 make the phase T0, as long as no step would then wait for a later phase."""

    def phase(id: str) -> str:
        return id.partition(".")[0] if "." in id else "board"

    order = {name: n for n, name in enumerate(dict.fromkeys(phase(one["id"]) for one in steps))}
    pairs = ((one["id"], other) for one in steps for other in one["after"])
    if any(order[phase(other)] > order[phase(id)] for id, other in pairs):
        return [{"id": "board", "steps": steps}]
    steps = sorted(steps, key=lambda one: order[phase(one["id"])])
    groups = groupby(steps, key=lambda one: phase(one["id"]))
    return [{"id": name, "steps": list(own)} for name, own in groups]
