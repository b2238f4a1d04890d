"""The hook's entry point: route an agent's event to its handler, once and within a deadline."""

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

_HANDLERS = {
    "start": handlers.on_conversation_start,
    "before_command": handlers.before_shell_command,
    "after_tool": handlers.after_tool_use,
}
DEADLINE_SECONDS = 3


class HookOptions(NamedTuple):
    """The options of `mem hook`, which tell where this hook was installed."""

    agent: str | None = None
    is_for_user: bool = False
    is_plugin: bool = False


class HookTimeoutError(BaseException):
    """The hook's deadline passed. `except Exception` does not catch this by accident."""


def dispatch(home: Path, raw_payload: bytes, hook: HookOptions, project: str | None) -> None:
    """Parse a hook payload, and run the handler for its event."""
    payload = JsonFields(json.loads(raw_payload.decode("utf-8-sig", "replace").strip() or "{}"))
    agent = detect_agent(payload, hook.agent)
    if not agent or is_duplicate(hook, agent, payload):
        return
    if hook.agent:  # Every installed hook passes --agent; a manual call does not count.
        record_fired(home, agent.name)
    if event := agent.read(payload):
        call = HookCall(home, hook_folder(home), load_settings(home), project, agent, payload)
        _HANDLERS[event.kind](call, event.action)


@contextmanager
def hook_guard() -> Iterator[None]:
    """Abort the block at the deadline, and log any exception instead of raising it."""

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


def is_duplicate(hook: HookOptions, sender: AgentAdapter, payload: JsonFields) -> bool:
    """Return whether another of Poimen's hooks, with higher priority, will answer the event.

    The project's hook comes first, then the user's, then the plugin's or that of another agent.
    """
    if hook.is_plugin or hook.agent not in (None, sender.name):
        scopes = (sender.project_of(payload), None)
        return any(any(_commands_run(sender, payload, scope)) for scope in scopes)
    if hook.is_for_user:
        # In the home folder, the project's file of hooks is the user's.
        commands = _commands_run(sender, payload, sender.project_of(payload))
        return any("--user" not in command.split() for command in commands)
    return False


def _commands_run(agent: AgentAdapter, payload: JsonFields, project: Path | None) -> Iterable[str]:
    """Yield the commands of Poimen's working hooks for this event, in project or user settings."""
    for path in agent.hook_paths(project):
        with suppress(PoimenError):
            hooks = agent.open_hooks(path)
            command = agent.hook_commands(hooks).get(payload.text("hook_event_name"))
            is_there = command and shutil.which(parse_hook_command(command, path)[0])
            if command and is_there and not agent.obstacle(hooks, project):
                yield command
