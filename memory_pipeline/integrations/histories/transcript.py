"""A mined conversation, in the form that every agent's reader produces."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from memory_pipeline.domain.records import record_id
from memory_pipeline.memory.capture.spool import Action
from memory_pipeline.system.text import clean

_ELEMENT = re.compile(r"(?s)\s*<([a-z]+(?:[-_][a-z]+)+)(?:\s[^<>]*)?>(.*?)</\1>")
_LATER_ELEMENT = re.compile(r"(?s)<(system-reminder|hook_context)>(?:(?!<\1>).)*?</\1>")
_ELEMENTS_WITH_USER_TEXT = ("command-args", "user_query")


Speaker = Literal["user", "assistant"]


class TranscriptMessage(NamedTuple):
    cwd: str
    speaker: Speaker
    text: str


@dataclass
class HistoryTranscript:
    name: str
    folder: str = ""
    """The folder in which the conversation started."""
    messages: list[TranscriptMessage] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    """The commands that ran to their end, and the edits that were made."""

    def add_message(self, cwd: str, speaker: Speaker, text: str) -> None:
        own = strip_host_text(text) if speaker == "user" else text
        if own.strip():
            self.messages.append(TranscriptMessage(absolute_folder(cwd), speaker, own))

    def add_action(self, action: Action | None, *identity: object) -> None:
        """Add a non-empty action. Its id hashes `identity`, which must be equal in every copy."""
        if action and (any(edit.path for edit in action.edits) or action.command.strip()):
            id = record_id(clean(" ".join(map(str, identity))))
            self.actions.append(action._replace(id=id, cwd=absolute_folder(action.cwd)))


def strip_host_text(text: str) -> str:
    """Remove the text that an agent's program injected into a user's message.

    Such text is in an element with a multi-word name, like `<system-reminder>` or
    `<environment_context>`, at the start of the message or of one of its parts.
    """
    kept, position = [], 0
    while element := _ELEMENT.match(text, position):
        kept += [element[2]] if element[1] in _ELEMENTS_WITH_USER_TEXT else []
        position = element.end()
    return _LATER_ELEMENT.sub("", "".join([*kept, text[position:]])).strip()


def absolute_folder(recorded: str) -> str:
    """Return a recorded folder as an absolute POSIX path, even if it was relative or Windows'."""
    if (recorded := clean(recorded)).startswith("/"):
        return recorded
    parts = (part for part in PureWindowsPath(recorded).parts if part != "..")
    return "/" + ("/".join(parts).replace("\\", "") or "unknown")


def parse_timestamp(timestamp: object, default: float) -> float:
    """Return an ISO timestamp as seconds since the epoch, or `default` if it is invalid."""
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(str(timestamp)).timestamp()
    return default
