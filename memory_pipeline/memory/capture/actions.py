"""Turn what an agent did into events of the `capture` stream.

Its edits come from its own reports and never from the checkout, which other agents may share.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import CommandRan, FilesEdited, Hunk
from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.memory.capture.hunks import hunks_between
from memory_pipeline.memory.capture.runs import Command
from memory_pipeline.memory.capture.spool import Action, Edit
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.redaction import redact_deeply
from memory_pipeline.system.text import clean, stored_path


def event_of(
    action: Action, rules: Sequence[Rule], watch: Watch
) -> CommandRan | FilesEdited | None:
    """Return `None` for edits that can have no bearing on a failure."""
    cwd = Path(os.path.realpath(stored_path(action.cwd)))
    if action.edits:
        edits = action.edits if _open_failures(action.actor, watch) else ()
        hunks = [hunk for edit in edits for hunk in _hunks(edit, cwd)]
        has_bearing = hunks or watch.unchecked.get(action.actor)
        return FilesEdited(action.actor, tuple(hunks)) if has_bearing else None
    command = Command(_scrubbed(action.command), cwd, action.actor)
    run, _ = command.ran(action.exit, _scrubbed(action.output), rules, watch)
    return CommandRan(replace(run, id=action.id or run.id, time=action.time))


def is_worth_keeping(event: CommandRan | FilesEdited, watch: Watch) -> bool:
    """Whether an event is a failure, or may be a part of the fix for one."""
    if isinstance(event, FilesEdited):
        return True
    run = event.run
    is_look = not run.steps or run.steps[-1].role == "look"
    may_be_a_fix = (
        run.corrects
        or run.pairing in watch.open
        or (not is_look and _open_failures(run.actor, watch))
    )
    return bool(run.verdict == "failed" or may_be_a_fix or run.actor in watch.holds)


def _open_failures(actor: str, watch: Watch) -> int:
    return sum(episode.last.actor == actor for episode in watch.open.values())


def _hunks(edit: Edit, cwd: Path) -> list[Hunk]:
    path = clean(os.path.realpath(cwd / stored_path(edit.path)))
    old, new = (text and _scrubbed(text) for text in (edit.old, edit.new))
    # Only a part of the file may be known, so the hunks' places in it are not.
    hunks = [replace(hunk, line=-1) for hunk in hunks_between(path, old, new)]
    return hunks or [Hunk(path, "edit")]


def _scrubbed(text: str) -> str:
    return redact_deeply(text).text if text else text
