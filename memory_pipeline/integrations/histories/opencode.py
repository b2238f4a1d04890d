"""Read OpenCode's history: one SQLite database, with a row for each part of each message."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from memory_pipeline.integrations.agents.opencode import edits_of
from memory_pipeline.integrations.histories.history_file import HistoryFile
from memory_pipeline.integrations.histories.transcript import HistoryTranscript
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.system.text import clean, decode_output

_SESSIONS = """
    SELECT CAST(id AS TEXT), CAST(parent_id AS TEXT), CAST(directory AS TEXT) FROM session
"""
_PARTS = """
    SELECT CAST(message.data AS TEXT), CAST(part.data AS TEXT)
    FROM part LEFT JOIN message ON message.id = part.message_id
    WHERE part.session_id = ?
"""


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def read(file: HistoryFile) -> Iterator[HistoryTranscript]:
    """Yield a transcript of each session. The database is opened read-only, so OpenCode may run."""
    with closing(sqlite3.connect(f"{file.path.as_uri()}?mode=ro", uri=True)) as database:
        database.text_factory = decode_output
        # Without this, SQLite refuses to read any of a truncated file.
        database.execute("PRAGMA writable_schema = ON")
        sessions = list(_rows(database, file, _SESSIONS))
        parents = {id: parent for id, parent, _ in sessions if parent}
        torn = 0
        for id, parent, folder in sessions:
            actor = f"{_first_ancestor(id, parents)}/{id if parent else ''}"
            transcript = HistoryTranscript(clean(id), folder)
            for row in _rows(database, file, _PARTS, id):
                message, part = map(JsonFields.parse, row)
                torn += not (message.values and part.values)
                _read_part(transcript, Action(actor, folder, 0.0), message, part)
            yield transcript
        if torn:
            file.damage.append(f"rows that are not JSON: {torn}")


def _rows(
    database: sqlite3.Connection, file: HistoryFile, query: str, *values: str
) -> Iterator[list[str]]:
    """Yield the rows of a query, stopping at a damaged one and noting that in `file.damage`."""
    try:
        for row in database.execute(query, values):
            yield [value or "" for value in row]
    except sqlite3.Error as error:
        if (reason := f"not all of the database can be read: {error}") not in file.damage:
            file.damage.append(reason)


def _first_ancestor(id: str, parents: dict[str, str]) -> str:
    for _ in parents:  # Bounded, since a damaged database may contain a cycle.
        if id not in parents:
            break
        id = parents[id]
    return id


def _read_part(
    transcript: HistoryTranscript, start: Action, message: JsonFields, part: JsonFields
) -> None:
    if part.text("type") == "tool":
        state = part.part("state")
        ended = (state.part("time").number("end") or 0) / 1000
        action = _action(start._replace(time=ended), part.text("tool"), state)
        transcript.add_action(action, part.get("callID"), ended)
    elif part.text("type") == "text" and not (part.get("synthetic") or part.get("ignored")):
        is_sub_agent = not start.actor.endswith("/")
        if message.text("role") == "user" and not is_sub_agent:
            transcript.add_message(start.cwd, "user", part.text("text"))
        elif message.text("role") == "assistant" and not message.get("summary"):
            transcript.add_message(start.cwd, "assistant", part.text("text"))


def _action(start: Action, tool: str, state: JsonFields) -> Action | None:
    """Return the command or edits of a tool call, or `None` if it was refused or stopped."""
    tool_input, metadata = state.part("input"), state.part("metadata")
    if state.text("status") != "completed":
        return None
    if tool != "bash":
        return start._replace(edits=tuple(edits_of(tool, tool_input, metadata)))
    if (exit := metadata.number("exit")) is None:
        return None
    return start._replace(
        cwd=os.path.join(start.cwd, tool_input.text("workdir")),
        command=tool_input.text("command"),
        exit=exit,
        output=state.text("output").removeprefix("(no output)"),
    )
