"""Relate a run to the open failures of other commands: those that it covers or corrects."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import KEPT_LENGTH, CommandRun, Corrected
from memory_pipeline.memory.capture.coverage import covers
from memory_pipeline.memory.capture.invocations import Invocation
from memory_pipeline.memory.capture.watch import Watch
from memory_pipeline.memory.corrections.comparison import Error
from memory_pipeline.memory.corrections.differences import correction_between
from memory_pipeline.memory.corrections.parts import Part, parts_of
from memory_pipeline.signatures.error_categories import UsageErrors


def covered_failures(
    run: CommandRun, line: Invocation, watch: Watch, pairing_of: Callable[[Sequence[str]], str]
) -> tuple[str, ...]:
    """Return the pairings of the failures that a passing run has run again, in part or among more.

    `pairing_of` gives the pairing that some words would have in this run's place.
    """
    if run.verdict != "passed":
        return ()
    commands = [*line.chained, *([] if line.role == "look" else [line.words])]
    covered = tuple(
        pairing
        for pairing, episode in reversed(watch.open.items())
        if pairing != run.pairing
        and (failed := episode.last).words
        and pairing == pairing_of(failed.words)
        and failed.steps[-1].role != "look"
        and any(_is_rerun(words, failed) for words in commands)
    )
    if run.actor:
        return covered
    # Without an agent's reports, edits are known only since one failure's copy of the files.
    return () if run.pairing in watch.open else covered[:1]


def corrected_failures(run: CommandRun, line: Invocation, watch: Watch) -> tuple[Corrected, ...]:
    """Return the failures of which a run is a changed form that gets past their error."""
    is_further = run.verdict == "failed" and not line.is_refused
    parts = passed_parts(run) + (failed_parts(run) if is_further else [])
    links = (
        link
        for episode in (reversed(watch.open.values()) if parts else ())
        if episode.last.actor == run.actor
        and (run.actor or episode.last.checkout == run.checkout)
        and set(episode.last.keys).isdisjoint(run.keys)
        for link in _links(episode.failure, run, parts)
    )
    return tuple(link for link in links if link.correction.is_explained or not is_further)


def passed_parts(run: CommandRun) -> list[Part]:
    """Return the parts of a run's line that are known to have passed."""
    parts = _parts(run, run.checkout) if run.verdict == "passed" else []
    return [
        part
        for part in parts
        if not part.is_guarded and (part.number == run.place or not part.is_status_hidden)
    ]


def failed_parts(run: CommandRun, checkout: str | None = None) -> list[Part]:
    """Return the part of a failed run's line that is to blame, if the line has parts."""
    return [part for part in _parts(run, checkout or run.checkout) if part.number == run.place]


def _parts(run: CommandRun, checkout: str) -> list[Part]:
    """Return the parts of a run's line, unless only the start of that line was kept."""
    is_whole = run.cwd and len(run.command) < KEPT_LENGTH
    return parts_of(run.command, run.cwd, checkout) if is_whole else []


def _is_rerun(words: Sequence[str], failed: CommandRun) -> bool:
    """Only a check or a build has wider and narrower forms: two installations are two jobs."""
    is_divisible = failed.steps[-1].role in ("check", "build")
    return words == failed.words or (is_divisible and covers(words, failed.words, failed.evidence))


def _links(failed: CommandRun, run: CommandRun, parts: Sequence[Part]) -> Iterator[Corrected]:
    """Yield the first part of a run that corrects the part of an earlier line that failed."""
    earlier = _parts(failed, run.checkout)
    unchanged = {(part.text, part.setup, part.folder, part.has_moved) for part in earlier}
    error = Error(failed.summary, UsageErrors(failed.evidence))
    for old, new in product(failed_parts(failed, run.checkout), parts):
        is_new = (
            old.words[0] == "cd"
            or (new.text, new.setup, new.folder, new.has_moved) not in unchanged
        )
        if is_new and (correction := correction_between(old, new, error)):
            correction = replace(correction, fails_through_pipes=old.is_piped and bool(failed.exit))
            yield Corrected(failed.pairing, correction, new.with_setup(correction.new_folder))
            return
