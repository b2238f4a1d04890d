"""Before a command runs: hold it, once a conversation, if its shape keeps failing."""

from functools import partial

from memory_pipeline.config.locations import find_project
from memory_pipeline.index.correction_triggers import triggered_folders
from memory_pipeline.integrations.hook.call import Call
from memory_pipeline.integrations.hook.faults import note_fault
from memory_pipeline.integrations.hook.reminders import as_shown, attempt_in, reason_to_hold
from memory_pipeline.memory.capture.invocations import is_ignored
from memory_pipeline.memory.capture.marks import Marks
from memory_pipeline.memory.capture.screening import folder_of, secrets_of
from memory_pipeline.memory.capture.spool import Action, Item
from memory_pipeline.memory.lessons.advice import reasons_to_hold
from memory_pipeline.memory.lessons.reader import LessonReader
from memory_pipeline.redaction import masking, redact
from memory_pipeline.system.text import clean


def handle(call: Call, action: Action) -> None:
    # Nearly every command ends here, neither parsed nor looked up in an index.
    if not triggered_folders(call.folder / "index", action.command):
        return
    if not call.settings.hold or is_ignored(action.command, call.settings.capture_ignore):
        return
    actor, marks = clean(action.actor), Marks(call.folder)
    project, attempt = find_project(call.project, folder_of(action)), attempt_in(action)
    answers = reasons_to_hold(LessonReader(call.folder, project, note_fault), attempt)
    conversation = actor.partition("/")[0]
    # With no conversation to remember it by, a second try could not be let through. And a command
    # with a secret cannot be quoted back.
    if not (answers and conversation):
        return
    with masking(secrets_of(action)):
        if redact(action.command).secrets:
            return
    is_new = partial(marks.is_first_time, conversation, if_unknown=False)
    new = [answer for answer in answers if is_new(answer.known.id)]
    if not new:
        return
    call.hold(reason_to_hold(new[0], attempt))
    if call.settings.capture:
        marks.attend_to(actor, with_looks=True)
        held = action._replace(actor=actor, cwd="", command="")
        call.hand_over(Item(project, held, (as_shown(new),), "hold"))
