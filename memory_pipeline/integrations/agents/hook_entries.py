"""Find, add and remove Poimen's entries under `hooks` in an agent's settings file.

`hooks` has a list for each event. An entry is a hook, or a group with a `matcher` and `hooks`.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.integrations.settings_file import SettingsFile

_POIMEN_COMMAND = re.compile(r"\bmem'? hook --agent [a-z]+(?: --user)?(?: --project \S+)?$")


class HookEntry(NamedTuple):
    event: str
    position: tuple[int, int]
    """The index of the hook's group in the event's list, and of the hook in that group."""
    matcher: str
    fields: JsonFields


def poimen_hooks(file: SettingsFile) -> Iterator[HookEntry]:
    events = JsonFields(file.data).part("hooks")
    for event in events.values:
        for group, entry in enumerate(events.parts(event)):
            for index, hook in enumerate(_hooks(entry.values)):
                if _is_poimen_hook(hook):
                    yield HookEntry(event, (group, index), entry.text("matcher"), JsonFields(hook))


def add(file: SettingsFile, command: str, entries: Mapping[str, object]) -> None:
    """Make `command` Poimen's only hook command in the file, and add any missing `entries`."""
    hooks = list(poimen_hooks(file))
    installed = {hook.event for hook in hooks if hook.fields.text("command") == command}
    for hook in hooks:
        groups, group = file.data["hooks"][hook.event], hook.position[0]
        is_alone = len(_hooks(groups[group])) == 1
        if is_alone and hook.event in entries and hook.event not in installed:
            groups[group] = entries[hook.event]  # In place: Codex trusts hooks by position.
            installed.add(hook.event)
    remove(file, keep=command)
    for event, entry in entries.items():
        if event not in installed:
            file.section(file.section(file.data, "hooks", {}), event, []).append(entry)


def remove(file: SettingsFile, keep: str | None = None, *, keep_positions: bool = False) -> None:
    """Remove Poimen's hooks, except those whose command is `keep`, and any section left empty."""

    def should_remove(hook: Any) -> bool:
        return _is_poimen_hook(hook) and hook["command"] != keep

    for event in {hook.event for hook in poimen_hooks(file) if should_remove(hook.fields.values)}:
        entries = file.data["hooks"][event]
        affected = [entry for entry in entries if any(map(should_remove, _hooks(entry)))]
        for entry in reversed(affected):
            others = [hook for hook in _hooks(entry) if not should_remove(hook)]
            # With `keep_positions`, an emptied group stays if another follows it.
            if others or (keep_positions and "hooks" in entry and entry is not entries[-1]):
                entry["hooks"] = others
            else:
                entries.remove(entry)
        if not entries:
            del file.data["hooks"][event]
        if not file.data["hooks"]:
            del file.data["hooks"]


def parse_hook_command(command: str, path: Path) -> tuple[str, str]:
    """Return the program that a hook's command runs, and the `POIMEN_HOME` that it sets, if any."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise PoimenError(f"A hook in {path} is no command: {error}.") from error
    program = next(word for word in words if word != "env" and not re.match(r"\w+=", word))
    homes = (word.partition("=")[2] for word in words if word.startswith("POIMEN_HOME="))
    return program, next(homes, "")


def _hooks(entry: Any) -> list[Any]:
    inner = entry.get("hooks") if isinstance(entry, dict) else None
    return inner if isinstance(inner, list) else [entry]


def _is_poimen_hook(hook: Any) -> bool:
    return bool(_POIMEN_COMMAND.search(JsonFields(hook).text("command")))
