"""Learn from the actions that hooks have queued. This slow work runs after a hook has replied."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from memory_pipeline.config.locations import hook_folder
from memory_pipeline.domain import capture_events as c
from memory_pipeline.domain.errors import PoimenError
from memory_pipeline.memory.capture.agent_actions import is_worth_keeping, to_capture_event
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.capture.lesson_extraction import (
    process_after_capture,
    record_pending_lessons,
)
from memory_pipeline.memory.capture.recurrence_and_staleness import record_sightings
from memory_pipeline.memory.capture.spool import ConversationFlags, Spool, SpoolItem
from memory_pipeline.memory.lessons.index_access import project_rules
from memory_pipeline.memory.purge.tombstones import load_blocklist
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.store_factory import open_stores
from memory_pipeline.redaction import masking
from memory_pipeline.system.files import locked


class SpoolResult(NamedTuple):
    """The result of consuming the spool."""

    gained: set[str]
    """The projects that have new lessons."""
    faults: dict[str, Exception]
    """By project, the store error that keeps the project's actions in the queue."""


def consume_spool(home: Path) -> SpoolResult:
    """Learn from the queued actions in order. Drop, with a warning, any that is malformed."""
    spool, result = Spool(hook_folder(home)), SpoolResult(set(), {})
    held: set[Path] = set()
    # Check again after unlocking: a hook that found the lock held has left its item to us.
    while files := [file for file in spool.waiting() if file not in held]:
        with locked(spool.lock):
            held.update(file for file in files if file.exists() and not _take(home, file, result))
    with suppress(OSError):
        spool.mark_blocked(held)
    ConversationFlags(hook_folder(home)).drop_expired()
    return result


def _take(home: Path, file: Path, result: SpoolResult) -> bool:
    """Learn from one queued file and delete it. Return `False` if it must stay in the queue."""
    project = ""
    try:
        item = msgspec.json.decode(file.read_bytes(), type=SpoolItem)
        if (project := item.project) in result.faults:
            return False
        with ExitStack() as opened:
            stores = [opened.enter_context(closing(store)) for store in open_stores(home, project)]
            if _learn(stores, item):
                result.gained.add(project)
    except (PoimenError, OSError) as fault:  # The project's actions wait until its store works.
        result.faults[project] = fault
        return False
    except Exception:
        logging.getLogger("poimen").exception("Dropped an action from the spool.")
    file.unlink(missing_ok=True)
    return True


def _learn(stores: Sequence[Store], item: SpoolItem) -> bool:
    """Record one queued action, and return whether any lesson came of it."""
    log, rules, action = CaptureLog(stores[0]), project_rules(stores[0]), item.action
    offers = [c.Offer(keys, lessons) for keys, lessons in item.shown]
    with masking(load_blocklist(stores[0])), log.writing() as state:
        if item.occasion == "brief":
            log.commit(state, c.BriefGiven(action.time, offers[0].lessons))
        elif item.occasion == "hold":
            log.commit(state, c.CommandHeld(action.time, action.actor, offers[0]))
        elif event := to_capture_event(action, rules, state):
            if is_worth_keeping(event, state):
                log.commit(state, event)
            if isinstance(event, c.CommandRan):
                log.commit(state, *(c.FixShown(event.run.pairing, offer) for offer in offers))
                record_sightings(stores, event.run, state)
        process_after_capture(stores, log, state)
        return bool(record_pending_lessons(stores, log, state))
