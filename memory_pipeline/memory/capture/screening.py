"""Take out of an agent's action all that must not be kept, before it is written anywhere."""

import os
from collections.abc import Sequence
from pathlib import Path

from memory_pipeline.memory.capture.places import after_moves
from memory_pipeline.memory.capture.spool import Action, Edit
from memory_pipeline.redaction import masking, redact
from memory_pipeline.redaction.environment_secrets import KnownSecrets, known_secrets
from memory_pipeline.system.text import clean, stored_path

_LONGEST = 100_000


def screened(action: Action, ignore: Sequence[str]) -> Action | None:
    """`None` if nothing is left. Output stays only where it may show a failure."""
    with masking(secrets_of(action)):
        return _screened(action, ignore)


def secrets_of(action: Action) -> KnownSecrets:
    """Return the secrets that lie where an action starts, and where it takes effect."""
    edits = tuple(edit._replace(path=clean(edit.path)) for edit in action.edits[:1])
    command, cwd = clean(action.command[:_LONGEST]), clean(action.cwd)
    target = folder_of(action._replace(command=command, cwd=cwd, edits=edits))
    return known_secrets([Path(os.path.realpath(stored_path(cwd))), target], command)


def _screened(action: Action, ignore: Sequence[str]) -> Action | None:
    action = action._replace(actor=clean(action.actor), cwd=clean(action.cwd))
    if action.edits:
        edits = tuple(filter(None, (_screened_edit(edit, ignore) for edit in action.edits)))
        return action._replace(edits=edits) if edits else None
    from memory_pipeline.memory.capture.invocations import invocation, is_ignored

    command = _redacted(action.command[:_LONGEST])
    line = invocation(command)
    if not line.steps or is_ignored(command, ignore):
        return None
    if line.role == "look" and not _is_refused(command, action):
        # Behind a pipe, only its output shows that it did its job.
        has_passed = not action.exit and (action.output.strip() or not line.followers)
        return action._replace(command=command, output="") if has_passed else None
    if not line.needs_output(action.exit):
        return action._replace(command=command, output="")
    from memory_pipeline.signatures import read_output

    return action._replace(command=command, output=read_output(action.output))


def only_looks(action: Action) -> bool:
    from memory_pipeline.memory.capture.invocations import invocation

    return not action.edits and invocation(action.command).role == "look"


def _is_refused(command: str, action: Action) -> bool:
    from memory_pipeline.memory.capture.blame import refused_command
    from memory_pipeline.signatures.command_line_parser import parse_command_line

    return (
        refused_command(parse_command_line(command), action.exit, clean(action.output[:_LONGEST]))
        is not None
    )


def _screened_edit(edit: Edit, ignore: Sequence[str]) -> Edit | None:
    from memory_pipeline.memory.capture.private_files import is_ignored_file, is_only_named

    path = clean(edit.path)
    if is_ignored_file(path, ignore):
        return None
    is_withheld = is_only_named(path) or len(edit.old or "") + len(edit.new or "") > _LONGEST
    old, new = (text and ("" if is_withheld else _redacted(text)) for text in (edit.old, edit.new))
    return Edit(path, old, new)


def _redacted(text: str) -> str:
    return redact(clean(text)).text


def folder_of(action: Action) -> Path:
    """Where an action takes effect, which decides its project."""
    if action.edits:
        return Path(os.path.realpath(os.path.join(action.cwd, action.edits[0].path))).parent
    from memory_pipeline.memory.capture.invocations import invocation

    return after_moves(Path(os.path.realpath(action.cwd)), invocation(action.command).moves)
