"""Read a repository's board, `tasks/INDEX.md` and its task files, as phases and steps."""

import os
import re
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.user_files import read_text
from memory_pipeline.system.yaml_files import Document
from memory_pipeline.workflow.board_rows import WAITS, Row, rows_of
from memory_pipeline.workflow.board_waits import WORD, awaited, with_followers
from memory_pipeline.workflow.definition import Phase
from memory_pipeline.workflow.reading import VERSION, canonical

INDEX = "tasks/INDEX.md"

_SURE_ID = re.compile(r"[A-Z]{1,10}-?\d+(?:\.\d+)*[a-z]?|\d+(?:\.\d+)+")
_MOST_TEXT = 20_000_000
_LINK = re.compile(r"\[([^\[\]]*+)\]\(([^)#\s]{0,500}+)[^)]{0,2000}+\)")
_FIELD = re.compile(rf"^[ \t*_#-]*+{WAITS}[*_]*(?::|$)(.*(?:\n\s*+[-*] .*)*)", re.I | re.M)
_STATUS = re.compile(r"^[ \t*_-]*+status[*_]*:\W*(on hold|\w+)", re.I | re.M)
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


class _Files:
    """The Markdown files of a board, whatever the case of their names."""

    def __init__(self, top: Path) -> None:
        self.top, self._folder = top, (top / INDEX).parent
        paths = sorted(self._folder.rglob("*.[mM][dD]"))
        self._by_path = {str(path).lower(): path for path in reversed(paths)}
        self.index = self._by_path.pop(str(top / INDEX).lower(), top / INDEX)
        self._by_id: dict[str, Path] = {}
        for path in sorted(paths, key=lambda one: len(one.stem)):
            for end in re.finditer(r"[-_ ](?=\D)|$", path.stem) if path != self.index else ():
                self._by_id.setdefault(path.stem[: end.start()].lower(), path)

    def of(self, id: str, line: str) -> Path | None:
        """The file that is named for a task, or else the first one that its line links to."""
        link = _LINK.search(line)
        linked = str(self._folder / unquote(link[2])).lower() if link else ""
        return self._by_id.get(id.lower()) or self._by_path.get(linked)


def read_board(top: Path) -> Board:
    """The tasks that are open. One that is held is left out, with those that wait for it."""
    files = _Files(top)
    index = files.index
    text = _read_inside(index, top)
    tasks, left_out = _tasks(text, files)
    open_ = {id for id, task in tasks.items() if task.state == "open"}
    after = awaited({id: task.waits for id, task in tasks.items()}, open_, str(index))
    held = with_followers({id for id, task in tasks.items() if task.state == "held"}, after)
    open_ -= held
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


def _tasks(text: str, files: _Files) -> tuple[dict[str, _Task], list[str]]:
    """The tasks by id, and the open items that have no id."""
    tasks, nameless, size = dict[str, _Task](), [], 0
    for row in rows_of(text):
        id = next(iter(WORD.findall(_LINK.sub(r"\1", row.text))), "")
        file = files.of(id, row.text) if id else None
        is_numbered = row.is_declared and any(map(str.isdigit, id))
        if _SURE_ID.fullmatch(id) or is_numbered or (file and _is_named(file, id)):
            if id in tasks:
                raise InputError(f"{files.index}:{row.line}: Duplicate task id {id!r}.")
            tasks[id] = _task(row, file, files.top)
            if (size := size + len(tasks[id].goal)) > _MOST_TEXT:
                raise InputError(f"The tasks of {files.index} have over {_MOST_TEXT:,} characters.")
        elif row.box == "[ ]":
            nameless.append(f"line {row.line} (no id)")
    return tasks, nameless


def _is_named(file: Path, id: str) -> bool:
    """`- Readme first` is prose, and not the task of README.md."""
    return file.stem == id or (file.stem.lower() == id.lower() and any(map(str.isdigit, id)))


def _task(row: Row, file: Path | None, top: Path) -> _Task:
    """An empty checkbox outranks any word that says done."""
    text = _read_inside(file, top).lstrip("\n") if file else ""
    marks = [*row.marks, *_STATUS.findall(text)[:1]]
    is_done = row.box.lower() == "[x]" or (row.box != "[ ]" and any(map(_DONE.fullmatch, marks)))
    is_held = row.box in ("[-]", "[~]") or any(map(_HELD.fullmatch, marks))
    return _Task(
        _LINK.sub(r"\1", row.text) + f"\n\n{text}",
        "done" if is_done else "held" if is_held else "open",
        _LINK.sub(r"\1", " ".join([row.waits, *_FIELD.findall(text)])),
    )


def _read_inside(file: Path, top: Path) -> str:
    if not Path(os.path.realpath(file)).is_relative_to(top.resolve()):
        raise InputError(f"{file} leads outside the repository.")
    return read_text(file)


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
