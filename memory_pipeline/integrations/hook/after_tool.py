"""After a command or an edit: tell a known fix, and leave the rest to be learned from."""

import os
from pathlib import Path

from memory_pipeline.config.locations import find_project
from memory_pipeline.index.correction_triggers import triggered_folders
from memory_pipeline.integrations.hook.call import Call
from memory_pipeline.integrations.hook.faults import note_fault
from memory_pipeline.integrations.hook.reminders import attempt_in, remind
from memory_pipeline.memory.capture.marks import Marks
from memory_pipeline.memory.capture.screening import folder_of, only_looks, screened
from memory_pipeline.memory.capture.spool import Action, Item
from memory_pipeline.memory.lessons.advice import wrong_forms
from memory_pipeline.memory.lessons.reader import LessonReader


def handle(call: Call, action: Action) -> None:
    marks = Marks(call.folder)
    if call.folder != call.home:
        call.exchange_if_due(find_project(call.project, Path(os.path.realpath(action.cwd))))
    is_attended = marks.attends_to(action.actor)
    may_hide_a_failure = action.output and any(c in action.command for c in "|;\n")
    is_triggered = action.command and triggered_folders(call.folder / "index", action.command)
    if not (is_attended or action.exit or may_hide_a_failure or is_triggered):
        return
    kept = screened(action._replace(cwd=os.path.abspath(action.cwd)), call.settings.capture_ignore)
    if kept is None:
        return
    item = Item(find_project(call.project, folder_of(kept)), kept)
    has_failed, is_refused = bool(kept.exit), False
    if kept.output:
        reminder = remind(call.folder, item, note_fault)
        has_failed, is_refused = reminder is not None, bool(reminder and reminder.is_refused)
        if reminder and reminder.text:
            item = item._replace(shown=reminder.shown)
            call.add_context(reminder.text)
    if not call.settings.capture:
        return
    if has_failed:
        marks.attend_to(action.actor, with_looks=is_refused)
    may_be_a_fix = is_attended and marks.attends_to(action.actor, with_looks=only_looks(kept))
    if has_failed or may_be_a_fix or (is_triggered and _refutes_a_correction(call, item)):
        call.hand_over(item)


def _refutes_a_correction(call: Call, item: Item) -> bool:
    """Whether a command that did not fail is a wrong form that is still thought to."""
    answers = wrong_forms(
        LessonReader(call.folder, item.project, note_fault), attempt_in(item.action)
    )
    return any(not answer.known.signed.standing.is_stale for answer in answers)
