"""What the hook does when a conversation starts, before a command, and after a tool call."""

import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from memory_pipeline.config.locations import find_project
from memory_pipeline.config.settings import Settings
from memory_pipeline.index.correction_triggers import triggered_folders
from memory_pipeline.integrations.agents.adapter import AgentAdapter
from memory_pipeline.integrations.hook.diagnostics import log_fault
from memory_pipeline.integrations.hook.messages import (
    advise_on_failure,
    as_shown_fixes,
    hold_message,
    locate_command,
)
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.agent_actions import (
    action_folder,
    action_secrets,
    is_read_only,
    sanitize_action,
)
from memory_pipeline.memory.capture.command_line import is_ignored
from memory_pipeline.memory.capture.spool import (
    Action,
    ConversationFlags,
    ShownFixes,
    Spool,
    SpoolItem,
)
from memory_pipeline.memory.capture.working_folders import checkout_of
from memory_pipeline.memory.lessons.brief import build_brief
from memory_pipeline.memory.lessons.command_advice import reasons_to_hold, wrong_forms
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader
from memory_pipeline.memory.store_factory import open_stores
from memory_pipeline.redaction import masking, redact
from memory_pipeline.system.text import clean


@dataclass(frozen=True)
class HookCall:
    """One invocation of the hook: its settings and payload, and the ways to reply."""

    home: Path
    folder: Path
    """Where the spool and the indexes are: the home, or a client's cache."""
    settings: Settings
    project: str | None
    agent: AgentAdapter
    payload: JsonFields

    def add_context(self, text: str) -> None:
        print(json.dumps(self.agent.context_reply(self.payload, text)), flush=True)

    def hold(self, reason: str) -> None:
        print(json.dumps(self.agent.hold_reply(reason)), flush=True)


def on_conversation_start(call: HookCall, start: Action) -> None:
    """Show a new conversation or sub-agent the brief: the project's most repeated mistakes."""
    cwd = Path(os.path.realpath(start.cwd))
    project = find_project(call.project, cwd)
    if call.folder != call.home:
        Spool(call.folder).request_sync(project)
    brief = build_brief(open_stores(call.home, project), checkout_of(cwd))
    if brief.text:
        call.add_context(brief.text)
    (flags := ConversationFlags(call.folder)).drop_expired()
    for lesson in brief.lessons:
        flags.is_first_time(clean(start.actor), lesson.fix)
    if brief.text and call.settings.capture:
        shown = ShownFixes((), tuple((lesson.project, lesson.id) for lesson in brief.lessons))
        action = start._replace(actor=clean(start.actor), cwd="")
        Spool(call.folder).add(SpoolItem(project, action, (shown,), "brief"))


def before_shell_command(call: HookCall, action: Action) -> None:
    """Deny a command whose form keeps failing, at most once for each lesson and conversation."""
    # Nearly every command ends here, neither parsed nor looked up in an index.
    if not triggered_folders(call.folder / "index", action.command):
        return
    if not call.settings.hold or is_ignored(action.command, call.settings.capture_ignore):
        return
    actor, flags = clean(action.actor), ConversationFlags(call.folder)
    project, attempt = find_project(call.project, action_folder(action)), locate_command(action)
    answers = reasons_to_hold(LessonReader(call.folder, project, log_fault), attempt)
    conversation = actor.partition("/")[0]
    # Without a conversation id, a second try could not be recognised and let through.
    if not (answers and conversation):
        return
    with masking(action_secrets(action)):
        if redact(action.command).secrets:  # The reply would quote the secret.
            return
    is_new = partial(flags.is_first_time, conversation, if_unknown=False)
    new = [answer for answer in answers if is_new(answer.known.id)]
    if not new:
        return
    call.hold(hold_message(new[0], attempt))
    if call.settings.capture:
        flags.start_capturing(actor, with_looks=True)
        held = action._replace(actor=actor, cwd="", command="")
        Spool(call.folder).add(SpoolItem(project, held, (as_shown_fixes(new),), "hold"))


def after_tool_use(call: HookCall, action: Action) -> None:
    """Show the known fix if a command failed, and queue the command or edit if it may teach one."""
    flags = ConversationFlags(call.folder)
    if call.folder != call.home:
        Spool(call.folder).request_sync(
            find_project(call.project, Path(os.path.realpath(action.cwd)))
        )
    is_capturing = flags.is_capturing(action.actor)
    may_hide_a_failure = action.output and any(sign in action.command for sign in "|;\n")
    is_triggered = action.command and triggered_folders(call.folder / "index", action.command)
    if not (is_capturing or action.exit or may_hide_a_failure or is_triggered):
        return
    absolute = action._replace(cwd=os.path.abspath(action.cwd))
    kept = sanitize_action(absolute, call.settings.capture_ignore)
    if kept is None:
        return
    item = SpoolItem(find_project(call.project, action_folder(kept)), kept)
    has_failed, is_refused = bool(kept.exit), False
    if kept.output:
        reminder = advise_on_failure(call.folder, item, log_fault)
        has_failed, is_refused = reminder is not None, bool(reminder and reminder.is_refused)
        if reminder and reminder.text:
            item = item._replace(shown=reminder.shown)
            call.add_context(reminder.text)
    if not call.settings.capture:
        return
    if has_failed:
        flags.start_capturing(action.actor, with_looks=is_refused)
    may_be_a_fix = is_capturing and flags.is_capturing(action.actor, with_looks=is_read_only(kept))
    if has_failed or may_be_a_fix or (is_triggered and _refutes_a_correction(call, item)):
        Spool(call.folder).add(item)


def _refutes_a_correction(call: HookCall, item: SpoolItem) -> bool:
    """Return whether a command that passed has a form that a non-stale lesson says is wrong."""
    reader = LessonReader(call.folder, item.project, log_fault)
    answers = wrong_forms(reader, locate_command(item.action))
    return any(not answer.known.signed.standing.is_stale for answer in answers)
