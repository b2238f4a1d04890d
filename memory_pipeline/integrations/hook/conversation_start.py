"""At the start of a conversation or of a sub-agent: give the brief."""

import os
from pathlib import Path

from memory_pipeline.config.locations import find_project
from memory_pipeline.integrations.hook.call import Call
from memory_pipeline.memory.capture.marks import Marks
from memory_pipeline.memory.capture.places import checkout_of
from memory_pipeline.memory.capture.spool import Action, Item, Shown
from memory_pipeline.memory.facade import open_stores
from memory_pipeline.memory.lessons.brief import brief
from memory_pipeline.system.text import clean


def handle(call: Call, start: Action) -> None:
    cwd = Path(os.path.realpath(start.cwd))
    project = find_project(call.project, cwd)
    if call.folder != call.home:
        call.exchange_if_due(project)
    given = brief(open_stores(call.home, project), checkout_of(cwd))
    if given.text:
        call.add_context(given.text)
    (marks := Marks(call.folder)).drop_lapsed()
    for lesson in given.lessons:
        marks.is_first_time(clean(start.actor), lesson.fix)
    if given.text and call.settings.capture:
        told = Shown((), tuple((lesson.project, lesson.id) for lesson in given.lessons))
        call.hand_over(
            Item(project, start._replace(actor=clean(start.actor), cwd=""), (told,), "brief")
        )
