"""Read a repository's board, `tasks/INDEX.md` and its task files, as phases and steps."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from memory_pipeline.errors import InputError
from memory_pipeline.workflow.board_rows import WAITS, Row, rows_of
from memory_pipeline.workflow.definition import Phase
from memory_pipeline.workflow.reading import VERSION, canonical
from memory_pipeline.yaml_files import Document, read_text

INDEX = "tasks/INDEX.md"

_SURE_ID = re.compile(r"[A-Z]{1,10}-?\d+(?:\.\d+)*[a-z]?|\d+(?:\.\d+)+")
_WORD = re.compile(r"\w+(?:[.-]\w+)*", re.ASCII)
_LINK = re.compile(r"\[([^\]]*)\]\(([^)#\s]*)[^)]*\)")
_FIELD = re.compile(rf"^[\s*_#-]*{WAITS}[*_]*(?::|$)(.*(?:\s*\n[ \t]*[-*] .*)*)", re.I | re.M)
_STATUS = re.compile(r"^[\s*_-]*status[*_]*:\W*(on hold|\w+)", re.I | re.M)
_DONE = re.compile(r"\W*(?:[\u2705\u2713\u2714]|done|completed?|finished|merged|closed)\W*", re.I)
_HELD = re.compile(r"\W*(?:blocked|on hold|cancell?ed|skipped|dropped)\W*", re.I)


class Board(NamedTuple):
    text: str
    phases: tuple[Phase, ...]
    left_out: list[str]
    """Each task that will not run, with the reason."""


class _Task(NamedTuple):
    goal: str
    state: Literal["open", "done", "held"]
    waits: str


def read_board(top: Path) -> Board:
    """The tasks that are open. One that is held is left out, with those that wait for it."""
    index = top / INDEX
    text, tasks, left_out = read_text(index), dict[str, _Task](), []
    files = sorted(path for path in index.parent.rglob("*.md") if path != index)
    for row in rows_of(text):
        id = next(iter(_WORD.findall(_LINK.sub(r"\1", row.text))), "")
        file = _file_of(id, row.text, index.parent, files) if id else None
        is_numbered = row.is_declared and any(map(str.isdigit, id))
        if _SURE_ID.fullmatch(id) or is_numbered or (file and file.stem == id):
            if id in tasks:
                raise InputError(f"{index}:{row.line}: Duplicate task id {id!r}.")
            tasks[id] = _task(row, file, top)
        elif row.box == "[ ]":
            left_out.append(f"line {row.line} (no id)")
    after = {id: _awaited(id, tasks, index) for id in tasks}
    held = {id for id, task in tasks.items() if task.state == "held"}
    open_ = {id for id, task in tasks.items() if task.state == "open"}
    while more := {id for id in open_ if held & after[id]}:
        held, open_ = held | more, open_ - more
    if not open_:
        state = "no task that is open" if tasks else "no list or table of tasks with ids like T0.1"
        raise InputError(f"{index} has {state}.")
    left_out += [f"{id} ({'held' if id in held else 'done'})" for id in tasks if id not in open_]
    steps = [
        {"id": id, "goal": task.goal, "after": sorted(after[id] & open_)}
        for id, task in tasks.items()
        if id in open_
    ]
    document = Document(str(index), {"version": VERSION, "phases": _phases(steps)})
    return Board(text, canonical(document, top).phases, left_out)


def _file_of(id: str, line: str, folder: Path, files: list[Path]) -> Path | None:
    """The file that is named for a task, or else the first one that its line links to."""
    named = (file for file in files if re.fullmatch(rf"{re.escape(id)}([-_ ]\D.*)?", file.stem))
    linked = (folder / unquote(target) for _, target in _LINK.findall(line)[:1])
    return min(named, key=lambda one: len(one.stem), default=None) or next(
        (file for file in linked if file in files), None
    )


def _task(row: Row, file: Path | None, top: Path) -> _Task:
    """An empty checkbox outranks any word that says done."""
    if file and not file.resolve().is_relative_to(top.resolve()):
        raise InputError(f"{file} leads outside the repository.")
    text = read_text(file) if file else ""
    marks = [*row.marks, *_STATUS.findall(text)[:1]]
    is_done = row.box.lower() == "[x]" or (row.box != "[ ]" and any(map(_DONE.fullmatch, marks)))
    is_held = row.box in ("[-]", "[~]") or any(map(_HELD.fullmatch, marks))
    return _Task(
        _LINK.sub(r"\1", row.text) + f"\n\n{text}",
        "done" if is_done else "held" if is_held else "open",
        " ".join([row.waits, *_FIELD.findall(text)]),
    )


def _awaited(id: str, tasks: dict[str, _Task], index: Path) -> set[str]:
    """Prose may follow a word like "after", so only what looks like one of the ids must be one."""
    order, waits = [known.lower() for known in tasks], _LINK.sub(r"\1", tasks[id].waits).lower()
    one = f"({'|'.join(map(re.escape, sorted(order, key=len, reverse=True)))})"
    span = rf"(?<![\w.]){one}\s*(?:[-\u2013\u2014]|\.\.|to|through)\s*{one}(?!\w|\.\d)"

    def spelled(found: re.Match[str]) -> str:
        first, last = sorted(map(order.index, found.groups()))
        return " ".join(order[first : last + 1])

    words = set(_WORD.findall(re.sub(span, spelled, waits)))
    shapes = {re.sub(r"\d+", "0", known) for known in order if not known[0].isdigit()}
    for word in sorted(words - set(order)):
        if re.sub(r"\d+", "0", word) in shapes and tasks[id].state == "open":
            raise InputError(f"{index}: {id} waits for {word.upper()}, which is not on the board.")
    return {known for known in tasks if known.lower() in words} - {id}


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
