"""An agent's commands and edits: sanitize them for the spool, then turn them into events.

An agent's edits come from its own reports and never from the checkout, which other agents may
share.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import CommandRan, FilesEdited, Hunk
from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.memory.capture.checkout_snapshots import is_content_withheld, is_ignored_file
from memory_pipeline.memory.capture.command_line import (
    analyze_command_line,
    is_ignored,
    refused_command,
)
from memory_pipeline.memory.capture.command_runs import CapturedCommand
from memory_pipeline.memory.capture.diffs import hunks_between
from memory_pipeline.memory.capture.failure_fix_pairing import PairingState
from memory_pipeline.memory.capture.spool import Action, Edit
from memory_pipeline.memory.capture.working_folders import folder_after_cd
from memory_pipeline.redaction import masking, redact, redact_deeply
from memory_pipeline.redaction.environment_secrets import KnownSecrets, known_secrets
from memory_pipeline.signatures.command_line_parser import parse_command_line
from memory_pipeline.signatures.failure import read_output
from memory_pipeline.system.text import clean, stored_path

_LONGEST = 100_000


def sanitize_action(action: Action, ignore: Sequence[str]) -> Action | None:
    """Return an action with its secrets redacted, or `None` if nothing in it should be kept.

    Ignored commands and files are dropped. The output is kept only if it may show a failure.
    """
    with masking(action_secrets(action)):
        return _screened(action, ignore)


def to_capture_event(
    action: Action, rules: Sequence[Rule], watch: PairingState
) -> CommandRan | FilesEdited | None:
    """Convert an action to a `capture` event. Return `None` for edits unrelated to any failure."""
    cwd = Path(os.path.realpath(stored_path(action.cwd)))
    if action.edits:
        edits = action.edits if _open_failures(action.actor, watch) else ()
        hunks = [hunk for edit in edits for hunk in _hunks(edit, cwd)]
        has_bearing = hunks or watch.unchecked.get(action.actor)
        return FilesEdited(action.actor, tuple(hunks)) if has_bearing else None
    command = CapturedCommand(_scrubbed(action.command), cwd, action.actor)
    run, _ = command.ran(action.exit, _scrubbed(action.output), rules, watch)
    return CommandRan(replace(run, id=action.id or run.id, time=action.time))


def is_worth_keeping(event: CommandRan | FilesEdited, watch: PairingState) -> bool:
    """Return whether an event is a failure, or may be part of the fix for one."""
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


def action_secrets(action: Action) -> KnownSecrets:
    """Return the secrets known in an action's working folder and in the folder that it acts on."""
    edits = tuple(edit._replace(path=clean(edit.path)) for edit in action.edits[:1])
    command, cwd = clean(action.command[:_LONGEST]), clean(action.cwd)
    target = action_folder(action._replace(command=command, cwd=cwd, edits=edits))
    return known_secrets([Path(os.path.realpath(stored_path(cwd))), target], command)


def is_read_only(action: Action) -> bool:
    """Return whether an action is a command that only reads, such as `ls` or `git log`."""

    return not action.edits and analyze_command_line(action.command).role == "look"


def action_folder(action: Action) -> Path:
    """Return the folder that an action acts on, which decides its project."""
    if action.edits:
        return Path(os.path.realpath(os.path.join(action.cwd, action.edits[0].path))).parent

    return folder_after_cd(
        Path(os.path.realpath(action.cwd)), analyze_command_line(action.command).moves
    )


def _screened(action: Action, ignore: Sequence[str]) -> Action | None:
    action = action._replace(actor=clean(action.actor), cwd=clean(action.cwd))
    if action.edits:
        edits = tuple(filter(None, (_screened_edit(edit, ignore) for edit in action.edits)))
        return action._replace(edits=edits) if edits else None

    command = _redacted(action.command[:_LONGEST])
    line = analyze_command_line(command)
    if not line.steps or is_ignored(command, ignore):
        return None
    if line.role == "look" and not _is_refused(command, action):
        # Behind a pipe, only its output shows that it did its job.
        has_passed = not action.exit and (action.output.strip() or not line.followers)
        return action._replace(command=command, output="") if has_passed else None
    if not line.needs_output(action.exit):
        return action._replace(command=command, output="")

    return action._replace(command=command, output=read_output(action.output))


def _is_refused(command: str, action: Action) -> bool:

    return (
        refused_command(parse_command_line(command), action.exit, clean(action.output[:_LONGEST]))
        is not None
    )


def _screened_edit(edit: Edit, ignore: Sequence[str]) -> Edit | None:

    path = clean(edit.path)
    if is_ignored_file(path, ignore):
        return None
    is_withheld = is_content_withheld(path) or len(edit.old or "") + len(edit.new or "") > _LONGEST
    old, new = (text and ("" if is_withheld else _redacted(text)) for text in (edit.old, edit.new))
    return Edit(path, old, new)


def _redacted(text: str) -> str:
    return redact(clean(text)).text


def _open_failures(actor: str, watch: PairingState) -> int:
    return sum(episode.last.actor == actor for episode in watch.open.values())


def _hunks(edit: Edit, cwd: Path) -> list[Hunk]:
    path = clean(os.path.realpath(cwd / stored_path(edit.path)))
    old, new = (text and _scrubbed(text) for text in (edit.old, edit.new))
    # Only a part of the file may be known, so the hunks' places in it are not.
    hunks = [replace(hunk, line=-1) for hunk in hunks_between(path, old, new)]
    return hunks or [Hunk(path, "edit")]


def _scrubbed(text: str) -> str:
    return redact_deeply(text).text if text else text
