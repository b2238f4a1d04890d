"""Route an agent's event to its handler."""

import json
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.config.locations import hook_folder
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.integrations.agents import detect_agent
from memory_pipeline.integrations.agents.adapter import AgentAdapter
from memory_pipeline.integrations.agents.hook_entries import parse_hook_command
from memory_pipeline.integrations.hook import handlers
from memory_pipeline.integrations.hook.diagnostics import log_fault, record_fired
from memory_pipeline.integrations.hook.handlers import HookCall
from memory_pipeline.integrations.json_fields import JsonFields


class HookOptions(NamedTuple):
    """What the options of a hook's command say of where it is installed."""

    agent: str | None = None
    is_for_user: bool = False
    is_plugin: bool = False


def is_duplicate(hook: HookOptions, sender: AgentAdapter, payload: JsonFields) -> bool:
    """Whether a hook that comes before this one will answer the event."""
    if hook.is_plugin or hook.agent not in (None, sender.name):
        scopes = (sender.project_of(payload), None)
        return any(any(_commands_run(sender, payload, scope)) for scope in scopes)
    if hook.is_for_user:
        # In the home folder, the project's file of hooks is the user's.
        commands = _commands_run(sender, payload, sender.project_of(payload))
        return any("--user" not in command.split() for command in commands)
    return False


def _commands_run(agent: AgentAdapter, payload: JsonFields, project: Path | None) -> Iterable[str]:
    for path in agent.hook_paths(project):
        with suppress(PoimenError):
            hooks = agent.open_hooks(path)
            command = agent.hook_commands(hooks).get(payload.text("hook_event_name"))
            is_there = command and shutil.which(parse_hook_command(command, path)[0])
            if command and is_there and not agent.obstacle(hooks, project):
                yield command


_HANDLERS = {
    "start": handlers.on_conversation_start,
    "before_command": handlers.before_shell_command,
    "after_tool": handlers.after_tool_use,
}


def dispatch(home: Path, given: bytes, hook: HookOptions, project: str | None) -> None:
    payload = JsonFields(json.loads(given.decode("utf-8-sig", "replace").strip() or "{}"))
    agent = detect_agent(payload, hook.agent)
    if not agent or is_duplicate(hook, agent, payload):
        return
    if hook.agent:  # Every installed hook names one.
        record_fired(home, agent.name)
    if event := agent.read(payload):
        call = HookCall(home, hook_folder(home), load_settings(home), project, agent, payload)
        _HANDLERS[event.kind](call, event.action)


DEADLINE_SECONDS = 3


class HookTimeoutError(BaseException):
    """Not an `Exception`, so that nothing on the way mistakes it for its own."""


@contextmanager
def hook_guard() -> Iterator[None]:
    """End a block at the deadline, and write any fault of it to the hook's log and nowhere else."""

    def overdue(number: int, frame: object) -> None:
        raise HookTimeoutError(f"no answer within {DEADLINE_SECONDS} seconds")

    signal.signal(signal.SIGALRM, overdue)
    signal.alarm(DEADLINE_SECONDS)
    try:
        try:
            yield
        finally:
            signal.alarm(0)
    except BaseException as fault:  # noqa: BLE001
        log_fault(fault)
