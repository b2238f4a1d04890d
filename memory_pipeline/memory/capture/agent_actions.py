"""Sanitize an agent's commands and edits for the spool, and turn them into capture events.

Edits come from the agent's own reports, never from the checkout, which other agents may share.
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

_MAX_TEXT = 100_000


def sanitize_action(action: Action, ignore: Sequence[str]) -> Action | None:
    """Redact an action, and drop what is ignored or needless. Return `None` if nothing is left."""
    with masking(action_secrets(action)):
        action = action._replace(actor=clean(action.actor), cwd=clean(action.cwd))
        if not action.edits:
            return _sanitize_command(action, ignore)
        edits = tuple(filter(None, (_sanitize_edit(edit, ignore) for edit in action.edits)))
        return action._replace(edits=edits) if edits else None


def to_capture_event(
    action: Action, rules: Sequence[Rule], state: PairingState
) -> CommandRan | FilesEdited | None:
    """Convert an action to a `capture` event. Return `None` for edits unrelated to any failure."""
    cwd = Path(os.path.realpath(stored_path(action.cwd)))
    if action.edits:
        edits = action.edits if state.has_open_failure(action.actor) else ()
        hunks = [hunk for edit in edits for hunk in _hunks(edit, cwd)]
        has_bearing = hunks or state.unchecked.get(action.actor)
        return FilesEdited(action.actor, tuple(hunks)) if has_bearing else None
    command = CapturedCommand(_deeply_redacted(action.command), cwd, action.actor)
    run, _ = command.build_run(action.exit, _deeply_redacted(action.output), rules, state)
    return CommandRan(replace(run, id=action.id or run.id, time=action.time))


def is_worth_keeping(event: CommandRan | FilesEdited, state: PairingState) -> bool:
    """Return whether to log an event: it is an edit, a failure, a possible fix, or a retry."""
    if isinstance(event, FilesEdited):
        return True
    run = event.run
    is_look = not run.steps or run.steps[-1].role == "look"
    may_be_a_fix = run.corrects or (not is_look and state.has_open_failure(run.actor))
    is_awaited = run.pairing in state.open or run.actor in state.holds
    return bool(run.verdict == "failed" or may_be_a_fix or is_awaited)


def action_secrets(action: Action) -> KnownSecrets:
    """Return the secrets known in an action's working folder and in the folder that it acts on."""
    edits = tuple(edit._replace(path=clean(edit.path)) for edit in action.edits[:1])
    command, cwd = clean(action.command[:_MAX_TEXT]), clean(action.cwd)
    target = action_folder(action._replace(command=command, cwd=cwd, edits=edits))
    return known_secrets([Path(os.path.realpath(stored_path(cwd))), target], command)


def is_read_only(action: Action) -> bool:
    """Return whether an action is a line whose main command only reads, as `ls` or `git log` do."""
    return not action.edits and analyze_command_line(action.command).role == "look"


def action_folder(action: Action) -> Path:
    """Return the folder that an action acts on, which decides its project."""
    if action.edits:
        return Path(os.path.realpath(os.path.join(action.cwd, action.edits[0].path))).parent

    moves = analyze_command_line(action.command).moves
    return folder_after_cd(Path(os.path.realpath(action.cwd)), moves)


def _sanitize_command(action: Action, ignore: Sequence[str]) -> Action | None:
    """Redact a command, and keep its output only if that may show a failure."""
    command = _redacted(action.command[:_MAX_TEXT])
    line = analyze_command_line(command)
    if not line.steps or is_ignored(command, ignore):
        return None
    if line.role == "look" and not _is_refused(command, action):
        # Behind a pipe, only its output shows that the command worked.
        has_passed = not action.exit and (action.output.strip() or not line.followers)
        return action._replace(command=command, output="") if has_passed else None
    output = read_output(action.output) if line.needs_output(action.exit) else ""
    return action._replace(command=command, output=output)


def _is_refused(command: str, action: Action) -> bool:
    output = clean(action.output[:_MAX_TEXT])
    return refused_command(parse_command_line(command), action.exit, output) is not None


def _sanitize_edit(edit: Edit, ignore: Sequence[str]) -> Edit | None:
    path = clean(edit.path)
    if is_ignored_file(path, ignore):
        return None
    is_withheld = is_content_withheld(path) or len(edit.old or "") + len(edit.new or "") > _MAX_TEXT
    old, new = (text and ("" if is_withheld else _redacted(text)) for text in (edit.old, edit.new))
    return Edit(path, old, new)


def _redacted(text: str) -> str:
    return redact(clean(text)).text


def _hunks(edit: Edit, cwd: Path) -> list[Hunk]:
    path = clean(os.path.realpath(cwd / stored_path(edit.path)))
    old, new = (text and _deeply_redacted(text) for text in (edit.old, edit.new))
    # The agent may report only part of the file, so line numbers are unknown.
    hunks = [replace(hunk, line=-1) for hunk in hunks_between(path, old, new)]
    return hunks or [Hunk(path, "edit")]


def _deeply_redacted(text: str) -> str:
    return redact_deeply(text).text if text else text
