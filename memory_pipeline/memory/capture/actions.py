"""Turn what an agent did into events of the `capture` stream.

Its edits come from its own reports and never from the checkout, which other agents may share.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.memory.capture.hunks import hunks_between
from memory_pipeline.memory.capture.runs import Command
from memory_pipeline.memory.capture.spool import Action, Edit
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.records.captures import CommandRan, FilesEdited, Hunk
from memory_pipeline.records.rules import Rule
from memory_pipeline.records.text import clean, stored_path
from memory_pipeline.redaction import redact_deeply


def event_of(
    action: Action, rules: Sequence[Rule], watch: Watch
) -> CommandRan | FilesEdited | None:
    """`None` if an action is no failure, and can have no bearing on one."""
    has_open = any(one.last.actor == action.actor for one in watch.open.values())
    cwd = Path(os.path.realpath(stored_path(action.cwd)))
    if action.edits:
        hunks = [hunk for edit in action.edits for hunk in _hunks(edit, cwd)] if has_open else []
        return FilesEdited(action.actor, tuple(hunks)) if hunks else None
    if not (has_open or action.exit or action.output):
        return None
    command = Command(_scrubbed(action.command), cwd, action.actor)
    run, _ = command.ran(action.exit, _scrubbed(action.output), rules, watch)
    run = replace(run, id=action.id or run.id, time=action.time)
    return CommandRan(run) if has_open or run.verdict == "failed" else None


def _hunks(edit: Edit, cwd: Path) -> list[Hunk]:
    path = clean(os.path.realpath(cwd / stored_path(edit.path)))
    old, new = (text and _scrubbed(text) for text in (edit.old, edit.new))
    # Only a part of the file may be known, so the hunks' places in it are not.
    hunks = [replace(hunk, line=-1) for hunk in hunks_between(path, old, new)]
    return hunks or [Hunk(path, "edit")]


def _scrubbed(text: str) -> str:
    return redact_deeply(text).text if text else text
