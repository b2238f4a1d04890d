"""Learn from a command that failed on some commits, and passed on a later one."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import CommandRun, Hunk
from memory_pipeline.domain.lessons import lesson_id
from memory_pipeline.memory.capture import hunks
from memory_pipeline.memory.capture.changes import Changes, Fixed, Try
from memory_pipeline.memory.capture.observations import learn_fix
from memory_pipeline.memory.capture.runs import Command
from memory_pipeline.memory.capture.trees import Checkout, Tree
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.lessons.signing import project_rules
from memory_pipeline.memory.purge.tombstones import load_blocklist
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import masking
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.signatures.output_cleanup import clean_output


class Failed(NamedTuple):
    commit: str
    exit: int
    output: str


def learn_commits(
    stores: Sequence[Store],
    repository: Path,
    command: str,
    failures: Sequence[Failed],
    passed: str,
    since: float,
) -> Iterator[Match]:
    """One lesson for each error, whose fix is all that changed after its first sight.

    A lesson that was learned or confirmed after the time `since` is not confirmed again.
    """
    store, watch = stores[0], Watch()
    finders = known_secrets([repository], command), load_blocklist(store)

    def run_on(commit: str, exit: int, output: str) -> CommandRun:
        with masking(*finders):
            line = Command(command, repository)
            run, _ = line.ran(exit, clean_output(output), project_rules(store), watch)
        return replace(run, id=run_id(commit, command), time=since)

    def changes(run: CommandRun, old: str, new: str) -> Changes:
        edits = edits_between(store, repository, old, new)
        return Changes((), tuple(hunks.relevant(edits, run.evidence, is_alone=True)))

    sightings: dict[tuple[str, ...], list[tuple[str, CommandRun]]] = {}
    for commit, exit, output in failures:
        if (run := run_on(commit, exit, output)).verdict == "failed":
            sightings.setdefault(run.keys, []).append((commit, run))
    for (first, run), *later in sightings.values():
        tries = (Try(changes(run, first, commit), is_in_place=False) for commit, _ in later)
        if fix := changes(run, first, passed):
            after = replace(run_on(passed, 0, ""), time=time.time())
            fixed = Fixed(run, after, fix, tuple(tried for tried in tries if tried.changes))
            yield from learn_fix(stores, fixed, watch.occasions_of(run))


def edits_between(store: Store, repository: Path, old: str, new: str) -> list[Hunk]:
    checkout = Checkout(repository, True, store.home, store.settings.capture_ignore, 0)
    with masking(known_secrets([repository]), load_blocklist(store)):
        return checkout.edits(Tree(old, "", {}), Tree(new, "", {}))


def run_id(commit: str, command: str) -> str:
    """The same for the same evidence, so that it counts once."""
    return lesson_id(commit, command)
