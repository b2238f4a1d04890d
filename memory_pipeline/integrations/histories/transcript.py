"""A conversation as every reader gives it, whichever agent recorded it."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from memory_pipeline.domain.records import record_id
from memory_pipeline.integrations.histories.host_text import without_host_text
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.system.text import clean

Speaker = Literal["user", "assistant"]


class Said(NamedTuple):
    cwd: str
    speaker: Speaker
    text: str


@dataclass
class Transcript:
    name: str
    folder: str = ""
    """Where the conversation started."""
    said: list[Said] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    """The commands that ran to their end, and the edits that were made."""

    def add_words(self, cwd: str, speaker: Speaker, text: str) -> None:
        own = without_host_text(text) if speaker == "user" else text
        if own.strip():
            self.said.append(Said(absolute_folder(cwd), speaker, own))

    def add_action(self, action: Action | None, *identity: object) -> None:
        """`identity` must be the same whenever this call is read, also in a copy of the history."""
        if action and (any(edit.path for edit in action.edits) or action.command.strip()):
            id = record_id(clean(" ".join(map(str, identity))))
            self.actions.append(action._replace(id=id, cwd=absolute_folder(action.cwd)))


def absolute_folder(recorded: str) -> str:
    """Return a recorded folder as a path that cannot be taken for one under the current folder."""
    if (recorded := clean(recorded)).startswith("/"):
        return recorded
    parts = (part for part in PureWindowsPath(recorded).parts if part != "..")
    return "/" + ("/".join(parts).replace("\\", "") or "unknown")


def seconds_of(timestamp: object, default: float) -> float:
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(str(timestamp)).timestamp()
    return default
