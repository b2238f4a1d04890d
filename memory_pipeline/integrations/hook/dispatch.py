"""Route an agent's event to its handler."""

import json
from pathlib import Path

from memory_pipeline.config.locations import hook_folder
from memory_pipeline.config.settings import load_settings
from memory_pipeline.integrations.agents import sender_of
from memory_pipeline.integrations.fields import Fields
from memory_pipeline.integrations.hook import after_tool, before_command, conversation_start
from memory_pipeline.integrations.hook.call import Call
from memory_pipeline.integrations.hook.duplicates import InstalledAs, is_duplicate
from memory_pipeline.integrations.hook.last_fired import note_fired

_HANDLERS = {
    "start": conversation_start.handle,
    "before_command": before_command.handle,
    "after_tool": after_tool.handle,
}


def dispatch(home: Path, given: bytes, hook: InstalledAs, project: str | None) -> None:
    payload = Fields(json.loads(given.decode("utf-8-sig", "replace").strip() or "{}"))
    agent = sender_of(payload, hook.agent)
    if not agent or is_duplicate(hook, agent, payload):
        return
    if hook.agent:  # Every installed hook names one.
        note_fired(home, agent.name)
    if event := agent.read(payload):
        call = Call(home, hook_folder(home), load_settings(home), project, agent, payload)
        _HANDLERS[event.kind](call, event.action)
