"""Build the record of a command's run: whether it failed, and which open failures it resolves.

A run *covers* a failure if it reruns that command with a wider or narrower selection, and
*corrects* a failure if it is a changed form of that command.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import KEPT_LENGTH, CommandRun, Corrected, Verdict
from memory_pipeline.domain.errors import InputError
from memory_pipeline.domain.records import ID_LENGTH
from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.memory.capture.command_line import ParsedLine, analyze_command_line
from memory_pipeline.memory.capture.command_roles import head_of, is_selector
from memory_pipeline.memory.capture.failure_fix_pairing import PairingState
from memory_pipeline.memory.capture.working_folders import RunLocation, locate_run
from memory_pipeline.memory.lessons.classification.corrections import (
    ErrorOutput,
    correction_between,
)
from memory_pipeline.memory.lessons.correction_matching import CommandPart, parts_of
from memory_pipeline.redaction import redact
from memory_pipeline.signatures.command_line_parser import SimpleCommand
from memory_pipeline.signatures.error_categories import UsageErrors
from memory_pipeline.signatures.failure import Failure, digest, summary_of
from memory_pipeline.system.text import clean

# A runner may name its failed tests and their files on lines of their own.
_FAILED_TESTS = r"(?m)^\W*--- FAIL: .*", r"(?m)^\s*(?:FAILED|FAIL|ERROR):?[ \t]+\S.*"
_DIAGNOSTICS = r"(?m)^\W*(?:at )?[^\s:(]+\.\w+[:(]\d+.*"
_WITHOUT_VALUE = r"--(?:lf|ff|last-failed|lib|changed|onlyChanged)|-short|.*=.*"
_RERUNS = ("--lf", "--last-failed")
_EXCLUDES = r"--?(?:deselect|exclude|skip|ignore|short)|SKIP"

# SIGHUP, SIGINT, SIGPIPE and SIGTERM, as a shell and as Python report them.
_INTERRUPTED = (129, 130, 141, 143, -1, -2, -13, -15)
_SUCCESS_MESSAGE = (
    r"(?im)\b(?:passed|passing|success\w*|succeeded|finished|built)\b|^ok\b|result: ok"
)
# A test run that passes may print the errors that its tests provoke.
_NO_FAILURES = r"(?im)\b0 fail(?:ed|ures?|ing)?\b|^=* ?\d+ passed(?!.*(?:failed|error))"
_MIN_TAIL_LINES = 5

_MAX_COMMAND_LENGTH = 100_000


class _Scope(NamedTuple):
    """What a command selects to work on, such as test paths and filters."""

    head: tuple[str, ...]
    flags: frozenset[str]
    paths: frozenset[str]
    filters: frozenset[tuple[str, str]]


class CapturedCommand:
    """A redacted command line, with its working folder and the agent that runs it."""

    def __init__(self, line: str, cwd: Path, actor: str = "") -> None:
        if not isinstance(line, str) or not line.strip():
            raise InputError("The command is empty. Give the command line that was run.")
        self.text = redact(clean(line[:_MAX_COMMAND_LENGTH]).strip()).text
        self.line = analyze_command_line(self.text)
        self._cwd, self._actor = cwd, actor

    def build_run(
        self, exit: int, text: str | None, rules: Sequence[Rule], state: PairingState
    ) -> tuple[CommandRun, RunLocation]:
        """Return the record of one run of the command, and where it ran."""
        failure = Failure(text or "", rules)
        line = analyze_command_line(self.text, exit, failure)
        own = (episode.last for episode in state.open.values() if episode.last.actor == self._actor)
        watched = {run.checkout for run in own if run.tree or run.actor}
        place = locate_run(self._cwd, line.moves, watched)
        pairing = self._pairing(place, line.words)
        run = CommandRun(
            id=os.urandom(ID_LENGTH // 2).hex(),
            time=round(time.time(), 3),
            command=self.text[:KEPT_LENGTH],
            exit=exit,
            verdict=run_verdict(line, exit, failure, text),
            checkout=clean(str(place.top)),
            pairing=pairing,
            program=line.program,
            steps=line.steps,
            options=line.options,
            launcher=line.launcher,
            actor=self._actor,
            cwd=clean(str(self._cwd)),
            place=line.place,
            is_refused=line.is_refused,
        )
        episode = state.open.get(pairing)
        # Agents pipe most commands, which hides the status. Trust the output only if the line is
        # unchanged, since output that is truncated differently would look like another error.
        is_comparable = not episode or episode.failure.command == run.command
        if self._actor and is_comparable and may_have_failed(line, exit, failure):
            run = replace(run, verdict="failed")
        run = _with_failure(run, line, failure, state)
        covers = covered_failures(run, line, state, lambda words: self._pairing(place, words))
        return replace(run, covers=covers, corrects=corrected_failures(run, line, state)), place

    def _pairing(self, place: RunLocation, words: Sequence[str]) -> str:
        return digest([clean("\n".join([self._actor, str(place.part), *words]))])


def run_verdict(line: ParsedLine, exit: int, failure: Failure, text: str | None) -> Verdict:
    """Judge a run `passed`, `failed` or `unclear`. Behind a pipe or `|| true`, use its output."""
    if not line.steps or line.is_in_background or exit in _INTERRUPTED:
        return "unclear"
    if line.is_refused:
        return "failed" if exit else "unclear"
    if line.role == "look":  # A failure often means only that nothing was found.
        return "unclear" if exit else "passed"
    if not line.followers:
        return "passed" if exit == 0 else "failed" if failure.causes else "unclear"
    if failure.is_alarming():
        return "failed" if exit else "unclear"
    if exit:
        return "unclear"
    return "passed" if text is None or _shows_a_pass(line, text) else "unclear"


def may_have_failed(line: ParsedLine, exit: int, failure: Failure) -> bool:
    """Return whether a run printed a clear error while a later command hid its exit status."""
    is_alarming = line.role != "look" and not re.search(_NO_FAILURES, failure.text[-300:])
    shows_an_error = line.is_refused or (is_alarming and failure.shows_an_error())
    return exit == 0 and bool(line.followers) and shows_an_error


def covered_failures(
    run: CommandRun,
    line: ParsedLine,
    state: PairingState,
    pairing_of: Callable[[Sequence[str]], str],
) -> tuple[str, ...]:
    """Return the pairing keys of the open failures whose commands a passing run ran again.

    `pairing_of` returns the key that a command's words would have where this run took place.
    """
    if run.verdict != "passed":
        return ()
    commands = [*line.chained, *([] if line.role == "look" else [line.words])]
    covered = tuple(
        pairing
        for pairing, episode in reversed(state.open.items())
        if pairing != run.pairing
        and (failed := episode.last).words
        and pairing == pairing_of(failed.words)
        and failed.steps[-1].role != "look"
        and any(_is_rerun(words, failed) for words in commands)
    )
    if run.actor:
        return covered
    # Without an agent's reports, edits are known relative to only one failure's snapshot.
    return () if run.pairing in state.open else covered[:1]


def corrected_failures(
    run: CommandRun, line: ParsedLine, state: PairingState
) -> tuple[Corrected, ...]:
    """Return the open failures that a run got past by being a changed form of their command."""
    is_further = run.verdict == "failed" and not line.is_refused
    parts = passed_parts(run) + (failed_parts(run) if is_further else [])
    links = (
        link
        for episode in (reversed(state.open.values()) if parts else ())
        if episode.last.actor == run.actor
        and (run.actor or episode.last.checkout == run.checkout)
        and set(episode.last.keys).isdisjoint(run.keys)
        for link in _corrections(episode.failure, run, parts)
    )
    return tuple(link for link in links if link.correction.is_explained or not is_further)


def covers_failure(later: Sequence[str], failed: Sequence[str], evidence: str) -> bool:
    """Return whether the command `later` reruns everything that failed in the command `failed`."""
    new, old = _scope(later), _scope(failed)
    if new.head != old.head or not old.flags <= new.flags:
        return False
    has_paths = not new.paths or all(_is_within(path, new.paths) for path in old.paths or [""])
    if has_paths and new.filters <= old.filters:
        return True
    filters = new.filters - old.filters
    if any(re.match(_EXCLUDES, flag) for flag, _ in filters):
        return False
    patterns = [value for flag, value in filters if flag not in _RERUNS]
    names = [name for pattern in patterns for name in re.split(r"\|| or ", pattern.strip("^$()"))]
    has_paths = has_paths or _match_every_failure(new.paths, evidence)
    return has_paths and (not patterns or _match_every_failure(names, evidence))


def passed_parts(run: CommandRun) -> list[CommandPart]:
    """Return a passing run's simple commands, less any whose failure `;` or `||` could hide."""
    parts = _parts(run, run.checkout) if run.verdict == "passed" else []
    unguarded = (part for part in parts if not part.is_guarded)
    return [part for part in unguarded if part.number == run.place or not part.is_status_hidden]


def failed_parts(run: CommandRun, checkout: str | None = None) -> list[CommandPart]:
    """Return the part of a run's line that failed, as a list that is empty if it is unknown."""
    return [part for part in _parts(run, checkout or run.checkout) if part.number == run.place]


def _scope(words: Sequence[str]) -> _Scope:
    head = head_of(words)
    flags, paths, filters = set(), set(), set()
    rest = iter(words[len(head) :])
    for word in rest:
        if is_selector(word):
            flag, _, value = word.partition("=")
            filters.add((flag, value if re.fullmatch(_WITHOUT_VALUE, word) else next(rest, "")))
        elif word.startswith("-"):
            flags.add(word)
        else:
            paths.add(word.removesuffix("...").strip("./"))
    return _Scope(head, frozenset(flags), frozenset(paths), frozenset(filters))


def _is_within(path: str, folders: frozenset[str]) -> bool:
    return any(not top or re.match(rf"{re.escape(top)}(?:$|/|::)", path) for top in folders)


def _match_every_failure(targets: Collection[str], evidence: str) -> bool:
    listings = [lines for pattern in _FAILED_TESTS if (lines := re.findall(pattern, evidence))]
    return any(
        lines and all(any(target and target in line for target in targets) for line in lines)
        for lines in listings or [re.findall(_DIAGNOSTICS, evidence)]
    )


def _parts(run: CommandRun, checkout: str) -> list[CommandPart]:
    """Return the parts of a run's line, or none if the line was truncated when it was stored."""
    is_whole = run.cwd and len(run.command) < KEPT_LENGTH
    return parts_of(run.command, run.cwd, checkout) if is_whole else []


def _is_rerun(words: Sequence[str], failed: CommandRun) -> bool:
    """Return whether a command repeats a failed one, or is a check or build that covers it."""
    # Other commands have no wider or narrower forms: two installations are separate jobs.
    has_scope = failed.steps[-1].role in ("check", "build")
    is_same = words == failed.words
    return is_same or (has_scope and covers_failure(words, failed.words, failed.evidence))


def _corrections(
    failed: CommandRun, run: CommandRun, parts: Sequence[CommandPart]
) -> Iterator[Corrected]:
    """Yield the first correction that turns a failed run's command into one of a later run's."""
    earlier = _parts(failed, run.checkout)
    unchanged = {(part.text, part.setup, part.folder, part.has_moved) for part in earlier}
    error = ErrorOutput(failed.summary, UsageErrors(failed.evidence))
    for old, new in product(failed_parts(failed, run.checkout), parts):
        is_changed = (new.text, new.setup, new.folder, new.has_moved) not in unchanged
        may_correct = is_changed or old.words[0] == "cd"
        if may_correct and (correction := correction_between(old, new, error)):
            correction = replace(correction, fails_through_pipes=old.is_piped and bool(failed.exit))
            yield Corrected(failed.pairing, correction, new.with_setup(correction.new_folder))
            return


def _shows_a_pass(line: ParsedLine, text: str) -> bool:
    """Return whether output with no error proves a pass: it is complete, or reports success."""
    if any("$?" in word for follower in line.followers for word in follower.words):
        return re.findall(r"\d+", text)[-1:] == ["0"]
    truncators = [follower for follower in line.followers if _truncates(follower, text)]
    if any(follower.program == "head" for follower in truncators):
        return False
    return not (truncators or line.is_redirected) or bool(re.search(_SUCCESS_MESSAGE, text))


def _truncates(follower: SimpleCommand, text: str) -> bool:
    """Return whether a command later in the pipeline may have dropped an error from the output."""
    if not follower.after.startswith("|") or follower.after == "||":
        return False
    if follower.program not in ("head", "tail"):
        return follower.program not in ("cat", "tee", "sort", "uniq", "less", "more", "nl")
    number = re.search(r"\d+", " ".join(follower.words))
    limit = int(number[0]) if number else 10
    is_full = (len(text) if "-c" in " ".join(follower.words) else len(text.splitlines())) >= limit
    return is_full and (follower.program == "head" or limit < _MIN_TAIL_LINES)


def _with_failure(
    run: CommandRun, line: ParsedLine, failure: Failure, state: PairingState
) -> CommandRun:
    """Add the error's keys, summary and evidence to a failed run. Other runs keep no output."""
    signed = replace(run, keys=tuple(cause.key for cause in failure.causes))
    if run.verdict == "failed":
        tool = failure.tool_behind(run.program.partition(" ")[0])
        summary = summary_of(failure.causes)
        words = line.words if len(run.command) < KEPT_LENGTH else ()
        return replace(signed, tool=tool, evidence=failure.evidence(), summary=summary, words=words)
    episode = state.open.get(run.pairing)
    if run.exit == 0 and episode and signed.shows(episode.failure.keys):
        return replace(signed, verdict="repeated")
    return run
