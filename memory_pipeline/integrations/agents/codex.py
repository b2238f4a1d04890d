"""The adapter for Codex."""

import json
import os
import re
import shlex
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar

from memory_pipeline.integrations.agents import hook_entries
from memory_pipeline.integrations.agents.adapter import AgentAdapter, Obstacle, folder_from_env
from memory_pipeline.integrations.agents.events import EventOrigin, HookEvent
from memory_pipeline.integrations.agents.tool_results import edits_in_patch
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.integrations.settings_file import SettingsFile, read_agent_settings
from memory_pipeline.signatures.failure import Failure, read_output
from memory_pipeline.system.git import enclosing_repository

_SHELLS = ("Bash", "shell", "shell_command", "exec_command")
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n){0,2}(?:Exit code:|Process exited with code) (-?\d{1,10})\n"
    r"(?:(?:.*\n){0,3}?Output:\n)?"
)
_TIMED_OUT = 124
_TRANSCRIPT_TAIL_BYTES = 4 << 20
_TRANSCRIPT_LAG_SECONDS = 0.3  # Codex writes its transcript on another thread.
_DEFAULT_TIMEOUT_SECONDS = 600

# A hook inherits all of Codex's environment, but an MCP server only the variables that its entry
# names. These choose the home, the project, the store, the model and the proxies.
_SETTINGS = "home project model precision postgres_url opensearch_url private_projects node"
_CLIENT_SETTINGS = "url token token_url client_id client_secret client_scope"
_PROXIES = "http_proxy https_proxy all_proxy no_proxy"
FORWARDED_VARIABLES = (
    *(f"POIMEN_{name.upper()}" for name in f"{_SETTINGS} {_CLIENT_SETTINGS}".split()),
    *("XDG_DATA_HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE"),
    *("HF_ENDPOINT", "SSL_CERT_FILE", *_PROXIES.upper().split(), *_PROXIES.split()),
)


class CodexAdapter(AgentAdapter):
    name, title, programs = "codex", "Codex", ("codex",)
    events: ClassVar = {
        "SessionStart": None,
        "SubagentStart": None,
        "PreToolUse": "Bash",
        "PostToolUse": None,
    }
    after_install = "Restart Codex."
    servers_key = "mcp_servers"

    def read(self, payload: JsonFields) -> HookEvent | None:
        tool_input, tool = payload.part("tool_input"), payload.text("tool_name")
        origin = EventOrigin(*map(payload.text, ("session_id", "agent_id", "cwd")))
        origin, command = origin.within(tool_input.text("workdir")), _command(tool_input)
        match payload.text("hook_event_name"):
            case "SessionStart" | "SubagentStart":
                return origin.started()
            case "PreToolUse" if tool in _SHELLS:
                return origin.will_run(command)
            case "PostToolUse" if tool == "apply_patch":
                header = _HEADER.match(payload.text("tool_response"))
                has_failed = header and int(header[1])
                return None if has_failed else origin.edited(edits_in_patch(command))
            case "PostToolUse" if tool in _SHELLS:
                return _result(origin, command, payload)
        return None

    def recognizes(self, payload: JsonFields) -> bool:
        return "turn_id" in payload or isinstance(payload.get("tool_response"), str)

    def user_folder(self) -> Path:
        return folder_from_env("CODEX_HOME", "~/.codex")

    def settings_paths(self, project: Path | None) -> tuple[Path, Path]:
        if project is None:
            return self.user_folder() / "hooks.json", self.user_folder() / "config.toml"
        return _main_checkout(project) / ".codex/hooks.json", project / ".codex/config.toml"

    def obstacle(self, hooks: SettingsFile, project: Path | None) -> Obstacle | None:
        """Return why Codex skips Poimen's hooks (bad JSON, disabled or untrusted), or `None`."""
        if unreadable := self._strict_json_obstacle(hooks):
            return unreadable
        own = self.user_folder() / "config.toml"
        settings = read_agent_settings(own)
        if settings.part("features").get("hooks") is False:
            return Obstacle(f"{own} switches hooks off", "Remove `hooks` from its `[features]`.")
        if project and not _is_trusted(project, settings):
            return Obstacle(
                f"Codex ignores the settings in {project} until you trust it",
                "Start `codex` there. Trust the folder, and then the hooks, when it asks.",
            )
        states = settings.part("hooks").part("state")
        for hook in hook_entries.poimen_hooks(hooks):
            state = _trust_state(hook, hooks.path, states)
            if state.get("enabled") is False:
                cause = f"Codex has the {hook.event} hook in {hooks.path} switched off"
                return Obstacle(cause, "Start `codex`, and switch it on in `/hooks`.")
            if state.text("trusted_hash") != _trust_hash(hook):
                cause = f"Codex skips the hooks in {hooks.path} until you trust them"
                return Obstacle(cause, "Start `codex`, and trust them when it asks or in `/hooks`.")
        return None

    def remove_hooks(self, file: SettingsFile) -> None:
        """Remove Poimen's hooks without moving later ones, which Codex trusts by position."""
        hook_entries.remove(file, keep_positions=True)

    def server_entry(self, command: list[str], present: JsonFields) -> dict[str, Any]:
        named = _forwarded_by(present)
        variables = [*named, *(name for name in FORWARDED_VARIABLES if name not in named)]
        return super().server_entry(command, present) | {"env_vars": variables}

    def is_server_current(self, entry: JsonFields) -> bool:
        return "XDG_DATA_HOME" in _forwarded_by(entry)


def _command(tool_input: JsonFields) -> str:
    match tool_input.get("command"):
        case [str(), "-c" | "-lc", str(line)]:
            return line
        case list(words):
            return shlex.join(map(str, words))
    return tool_input.text("command", "cmd")


def _result(origin: EventOrigin, command: str, payload: JsonFields) -> HookEvent | None:
    """Return a finished command's event, or `None` if it was stopped or has no known status.

    The payload has no status and only the end of a long output, so both come from the transcript.
    With none, as under `--ephemeral`, and no status header, a visible error counts as a failure and
    nothing counts as a pass.
    """
    output = payload.text("tool_response")
    item = _transcript_item(payload.text("tool_use_id"), payload.text("transcript_path"))
    if item.values:
        exit, output = item.number("exit_code"), item.text("aggregated_output") or output
    elif header := _HEADER.match(output):
        exit, output = int(header[1]), output[header.end() :]
    else:
        exit = 1 if Failure(read_output(output)).shows_an_error() else None
    if exit is None or exit < 0 or exit == _TIMED_OUT:
        return None
    return origin.ran(command, exit, output)


def _transcript_item(call: str, transcript: str) -> JsonFields:
    """Wait briefly for a finished call's item in the transcript. Return it, or an empty object."""
    deadline = time.monotonic() + _TRANSCRIPT_LAG_SECONDS
    with suppress(OSError):
        while call and os.path.isfile(transcript):
            with open(transcript, "rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - _TRANSCRIPT_TAIL_BYTES))
                tail = file.read(_TRANSCRIPT_TAIL_BYTES)
            for line in reversed(tail.split(b"\n")):
                if call.encode(errors="replace") in line:
                    entry = JsonFields.parse(line.decode(errors="replace"))
                    item = entry.part("payload").part("item")
                    if item.text("id") == call and item.text("status") != "in_progress":
                        return item
            if time.monotonic() > deadline:
                break
            time.sleep(0.02)
    return JsonFields(None)


def _forwarded_by(entry: JsonFields) -> list[object]:
    return names if isinstance(names := entry.get("env_vars"), list) else []


def _main_checkout(project: Path) -> Path:
    """Return a worktree's main checkout, from which Codex takes its hooks and its trust."""
    repository = enclosing_repository(project)
    return repository.main_folder() if repository else project


def _is_trusted(project: Path, settings: JsonFields) -> bool:
    projects = settings.part("projects")
    levels = {
        os.path.realpath(path): projects.part(path).text("trust_level") for path in projects.values
    }
    folders = (project, _main_checkout(project))
    return next(filter(None, map(levels.get, map(os.path.realpath, folders))), "") == "trusted"


def _trust_state(hook: hook_entries.HookEntry, path: Path, states: JsonFields) -> JsonFields:
    """Return Codex's stored state for a hook, which is keyed by file, event and position."""
    ending = ":{}:{}:{}".format(_snake_case(hook.event), *hook.position)
    for key in states.values:
        file = key.removesuffix(ending)
        if file != key and os.path.realpath(file) == os.path.realpath(path):
            return states.part(key)
    return JsonFields(None)


def _trust_hash(hook: hook_entries.HookEntry) -> str:
    """Return the hash by which Codex trusts a hook: of its settings, with defaults filled in."""
    handler = {"async": False, "timeout": _DEFAULT_TIMEOUT_SECONDS, **hook.fields.values}
    matcher = {"matcher": hook.matcher} if hook.matcher else {}
    identity = {"event_name": _snake_case(hook.event), "hooks": [handler], **matcher}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode(errors='replace')).hexdigest()}"


def _snake_case(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
