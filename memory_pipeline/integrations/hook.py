"""`mem hook`: run after each use of a tool, so it imports little, and it never fails."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from memory_pipeline.files import make_private, private_opener
from memory_pipeline.integrations.pattern_cache import cached_patterns
from memory_pipeline.integrations.payloads import action_in
from memory_pipeline.locations import find_home, find_project, hook_folder, hook_log, settings_text
from memory_pipeline.memory.capture.spool import Item, Spool
from memory_pipeline.records.text import stored_path

DEADLINE_SECONDS = 3
_LOG_BYTES = 256_000
_OPTIONS = ("--agent", "--project")


class OverdueError(BaseException):
    """Not an `Exception`, so that nothing on the way mistakes it for its own."""


def hook(arguments: Sequence[str]) -> int:
    """Always 0: another status would be shown to the user, or would block the agent."""

    def overdue(number: int, frame: object) -> None:
        raise OverdueError(f"no answer within {DEADLINE_SECONDS} seconds")

    signal.signal(signal.SIGALRM, overdue)
    signal.alarm(DEADLINE_SECONDS)
    try:
        home = find_home()
        with cached_patterns(home / "index" / ".patterns"):
            _handle(home, _options(arguments), sys.stdin.buffer.read())
    except BaseException as fault:  # noqa: BLE001
        signal.alarm(0)
        note_fault(fault)
    signal.alarm(0)
    return 0


def note_fault(fault: BaseException) -> None:
    try:
        log = hook_log(make_private(find_home()))
        is_full = log.exists() and log.stat().st_size > _LOG_BYTES
        with open(
            log, "w" if is_full else "a", encoding="utf-8", errors="replace", opener=private_opener
        ) as file:
            cause = " ".join(str(fault).split())[:500]
            print(
                time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                f"{type(fault).__name__}: {cause}",
                file=file,
            )
    except (OSError, ValueError):
        pass  # There is nowhere left to say it.


def _options(arguments: Sequence[str]) -> dict[str, str]:
    words = [part for word in arguments for part in word.split("=", 1)]
    return {name: value for name, value in pairwise(words) if name in _OPTIONS}


def _handle(home: Path, options: dict[str, str], given: bytes) -> None:
    payload = json.loads(given.decode("utf-8-sig", "replace").strip() or "{}")
    action = action_in(payload) if isinstance(payload, dict) else None
    if action is None:
        return
    folder = hook_folder(home)
    spool = Spool(folder)
    if folder != home:  # This is a client, and the folder is its cache.
        project = find_project(options.get("--project"), Path(os.path.realpath(action.cwd)))
        if spool.is_due(project):
            _start_worker(home, project, None)
    is_attended = spool.attends_to(action.actor)
    may_hide_a_failure = action.output and any(c in action.command for c in "|;\n")
    if not (is_attended or action.exit or may_hide_a_failure):
        return
    from memory_pipeline.memory.capture.screening import folder_of, screened

    is_capturing, ignore = _capture_settings(home)
    kept = screened(action._replace(cwd=os.path.abspath(action.cwd)), ignore)
    if kept is None:
        return
    item = Item(find_project(options.get("--project"), folder_of(kept)), kept)
    has_failed = bool(kept.exit)
    if kept.output:
        from memory_pipeline.integrations.reminders import remind

        reminder = remind(folder, item, note_fault)
        has_failed = reminder is not None
        if reminder and reminder.text:
            item = item._replace(shown=reminder.shown)
            _reply(reminder.text, options.get("--agent"), payload.get("hook_event_name"))
    if is_capturing and (has_failed or is_attended):
        if has_failed:
            spool.attend_to(action.actor)
        _hand_over(home, spool, item)


def _reply(text: str, agent: str | None, event: object) -> None:
    name = event if isinstance(event, str) and event else "PostToolUse"
    reply: object = {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}
    if agent == "cursor" or (agent is None and name[0].islower()):
        reply = {"additional_context": text}
    os.write(1, json.dumps(reply).encode() + b"\n")


def _capture_settings(home: Path) -> tuple[bool, Sequence[str]]:
    """The settings take as long to load as all the rest, so only if they may say something."""
    is_set = any(name.startswith("POIMEN_CAPTURE") for name in os.environ)
    if not is_set and "capture" not in settings_text(home).lower():
        return True, ()
    from memory_pipeline.settings import load_settings

    settings = load_settings(home)
    return settings.capture, settings.capture_ignore


def _hand_over(home: Path, spool: Spool, item: Item) -> None:
    spool.add(item)
    if (claim := spool.claim()) is not None:
        _start_worker(home, item.project, claim)
        os.close(claim)


def _start_worker(home: Path, project: str, claim: int | None) -> None:
    """The spool's lock is the worker's stdin, so that no second one starts while it loads."""
    quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]
    streams = [*quiet, *([] if claim is None else [(os.POSIX_SPAWN_DUP2, claim, 0)])]
    worker = [sys.executable, "-P", "-m", f"{__package__}.worker", stored_path(project)]
    env = os.environ | {"POIMEN_HOME": str(home)}
    os.posix_spawn(sys.executable, worker, env, file_actions=streams, setsid=True)
