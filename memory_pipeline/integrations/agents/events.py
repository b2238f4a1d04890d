"""Hook events in a form that is the same for every coding agent."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from memory_pipeline.memory.capture.spool import Action, Edit


@dataclass(frozen=True)
class HookEvent:
    """The start of a conversation, a command about to run, or a finished command or edit."""

    kind: Literal["start", "before_command", "after_tool"]
    action: Action


@dataclass(frozen=True)
class EventOrigin:
    """An event's conversation, sub-agent and folder. Builds events, or `None` for empty ones."""

    conversation: str
    sub_agent: str
    cwd: str

    def within(self, folder: str) -> "EventOrigin":
        return EventOrigin(self.conversation, self.sub_agent, os.path.join(self.cwd, folder))

    def started(self) -> HookEvent:
        return HookEvent("start", self._action())

    def will_run(self, command: str) -> HookEvent | None:
        action = self._action()._replace(command=command)
        return HookEvent("before_command", action) if command.strip() else None

    def ran(self, command: str, exit: int, output: str) -> HookEvent | None:
        """Return the event of a command that ran to its end, or `None` if the command is blank."""
        action = self._action()._replace(command=command, exit=exit, output=output)
        return HookEvent("after_tool", action) if command.strip() else None

    def edited(self, edits: Iterable[Edit]) -> HookEvent | None:
        action = self._action()._replace(edits=tuple(edit for edit in edits if edit.path))
        return HookEvent("after_tool", action) if action.edits else None

    def _action(self) -> Action:
        return Action(f"{self.conversation}/{self.sub_agent}", self.cwd or ".", time.time())


def unknown_edit(path: str) -> Edit:
    """Return the edit of a file for which the agent did not report what changed."""
    return Edit(path, "", "")
