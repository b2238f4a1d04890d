"""The slow part of a hook: learn from what is in the spool."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from memory_pipeline.errors import StoreError
from memory_pipeline.files import locked
from memory_pipeline.memory.capture.actions import event_of
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.settling import keep_up, settle_lessons
from memory_pipeline.memory.capture.spool import Item, Spool
from memory_pipeline.memory.facade import open_stores
from memory_pipeline.memory.lessons.signing import project_rules, reading_lessons
from memory_pipeline.memory.store import Store
from memory_pipeline.records.captures import CommandRan, FixShown, Offer


def drain(home: Path) -> set[str]:
    """Take the items in order, until none is left. Returns the projects that gained lessons.

    At a fault of the store the rest stay, for the next call. An item that is at fault is dropped.
    """
    spool, gained = Spool(home), set()
    while spool.waiting():  # A hook that saw the lock held counts on this last look.
        with locked(spool.lock):
            while files := spool.waiting():
                for file in files:
                    gained |= _take(home, file)
                    file.unlink()
            for mark in spool.lapsed():
                mark.unlink()
    return gained


def _take(home: Path, file: Path) -> set[str]:
    try:
        item = msgspec.json.decode(file.read_bytes(), type=Item)
    except msgspec.DecodeError as error:
        logging.getLogger("poimen").warning("Dropped %s: %s", file, error)
        return set()
    with _opened(home, item.project) as stores:
        return {item.project} if _learn(stores, item) else set()


@contextmanager
def _opened(home: Path, project: str) -> Iterator[list[Store]]:
    stores = open_stores(home, project)
    try:
        yield stores
    except (StoreError, OSError):
        raise
    except Exception:
        logging.getLogger("poimen").exception("Dropped an action in project %s.", project)
    finally:
        for store in stores:
            store.close()


def _learn(stores: Sequence[Store], item: Item) -> bool:
    for store in stores if item.action.output else ():
        with reading_lessons(store):  # A hook reads an index as it is, so it is mended here.
            pass
    journal, rules = Journal(stores[0]), project_rules(stores[0])
    with journal.writing() as watch:
        event = event_of(item.action, rules, watch)
        if event is None:
            return False
        journal.commit(watch, event)
        if isinstance(event, CommandRan):
            offers = (Offer(keys, lessons) for keys, lessons in item.offers)
            journal.commit(watch, *(FixShown(event.run.pairing, offer) for offer in offers))
        keep_up(stores, journal, watch)
        return bool(settle_lessons(stores, journal, watch))
