"""One call of the hook: what it was given, how it replies, and what it leaves to a worker."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from memory_pipeline.locations import settings_text
from memory_pipeline.records.text import stored_path

if TYPE_CHECKING:
    from memory_pipeline.memory.capture.spool import Item


class Switches(NamedTuple):
    capture: bool = True
    capture_ignore: Sequence[str] = ()
    hold: bool = True


class Call(NamedTuple):
    home: Path
    folder: Path
    """Where the spool and the indexes are: the home, or a client's cache."""
    agent: str | None
    project: str | None
    payload: dict[str, Any]

    @property
    def event(self) -> str:
        name = self.payload.get("hook_event_name")
        return name if isinstance(name, str) and name else "PostToolUse"

    def switches(self) -> Switches:
        """The settings take as long to load as all the rest, so only if they may say something."""
        is_set = any(name.startswith(("POIMEN_CAPTURE", "POIMEN_HOLD")) for name in os.environ)
        text = settings_text(self.home).lower()
        if not (is_set or "capture" in text or "hold" in text):
            return Switches()
        from memory_pipeline.settings import load_settings

        settings = load_settings(self.home)
        return Switches(settings.capture, settings.capture_ignore, settings.hold)

    def add_context(self, text: str) -> None:
        if self.agent == "cursor" or (self.agent is None and self.event[0].islower()):
            _write({"additional_context": text})
        else:
            _write({"hookSpecificOutput": {"hookEventName": self.event, "additionalContext": text}})

    def deny(self, reason: str) -> None:
        """There is no counterpart that allows: that would skip the user's own permission prompt."""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        _write({"hookSpecificOutput": {"hookEventName": self.event, **decision}})

    def hand_over(self, item: Item) -> None:
        from memory_pipeline.memory.capture.spool import Spool

        (spool := Spool(self.folder)).add(item)
        if (claim := spool.claim()) is not None:
            self.start_worker(item.project, claim)
            os.close(claim)

    def exchange_if_due(self, project: str) -> None:
        """As a client, have a worker exchange lessons with the server now and then."""
        from memory_pipeline.memory.capture.spool import Spool

        if Spool(self.folder).is_due(project):
            self.start_worker(project, None)

    def start_worker(self, project: str, claim: int | None) -> None:
        """The spool's lock is the worker's stdin, so that no second one starts while it loads."""
        quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]
        streams = [*quiet, *([] if claim is None else [(os.POSIX_SPAWN_DUP2, claim, 0)])]
        worker = [sys.executable, "-P", "-m", "memory_pipeline.integrations.worker"]
        env = os.environ | {"POIMEN_HOME": str(self.home)}
        arguments = [*worker, stored_path(project)]
        os.posix_spawn(sys.executable, arguments, env, file_actions=streams, setsid=True)


def _write(reply: object) -> None:
    os.write(1, json.dumps(reply).encode() + b"\n")
