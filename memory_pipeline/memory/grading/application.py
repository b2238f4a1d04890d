"""Decide whether some changes apply a lesson's fix. Only then do they count for or against it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from memory_pipeline.domain.capture_events import Hunk
from memory_pipeline.domain.lesson_confidence import SignedLesson
from memory_pipeline.domain.lessons import ANY
from memory_pipeline.memory.capture.changes import Changes
from memory_pipeline.memory.capture.diffs import hunks_in
from memory_pipeline.memory.capture.invocations import is_verbosity
from memory_pipeline.memory.corrections.parts import parts_of
from memory_pipeline.memory.corrections.shapes import is_right
from memory_pipeline.signatures.command_line_parser import parse_command_line, without_launcher

_TOKEN = r"\w+|[^\w\s]"


def applies(changes: Changes, signed: SignedLesson) -> bool:
    grading = signed.grading
    if correction := grading.correction:
        parts = (part for command in changes.commands for part in parts_of(command, "/", "/"))
        moved = (part for part in parts if part.has_moved or not correction.new_folder)
        return any(is_right(part, replace(correction, new_folder="")) for part in moved)
    if grading.commands:
        return all(is_among(command, changes.commands) for command in grading.commands)
    if grading.files:
        return _makes_edits(changes.edits, hunks_in(grading.diff, grading.files))
    return _follows_words(changes, grading.fix)


def is_among(command: str, others: Iterable[str]) -> bool:
    """Whether one of some commands does all that a command does, by whichever launcher."""
    words = set(_words(command)) - {ANY}
    return any(command == other or (words and words <= set(_words(other))) for other in others)


def _words(command: str) -> list[str]:
    simples = parse_command_line(command)
    words = without_launcher(simples[-1].words) if simples else ()
    if words[:2] == ("uv", "pip"):
        words = words[1:]
    name = re.sub(r"[\d.]+$", "", words[0]) if words else ""
    return [name, *(word.lower() for word in words[1:] if not is_verbosity(name, "", word))] * bool(
        words
    )


def _makes_edits(made: Sequence[Hunk], known: Sequence[Hunk]) -> bool:
    """Compare edits by the tokens that they put in and take out, in whichever file and line."""
    (put_in, taken_out), (to_put_in, to_take_out) = _difference(made), _difference(known)
    if not (to_put_in or to_take_out):
        return {hunk.path for hunk in known} <= {hunk.path for hunk in made}
    return to_put_in <= put_in and to_take_out <= taken_out


def _difference(hunks: Sequence[Hunk]) -> tuple[set[str], set[str]]:
    put_in, taken_out = set[str](), set[str]()
    for hunk in hunks:
        old, new = (
            Counter(re.findall(_TOKEN, "\n".join(side))) for side in (hunk.removed, hunk.added)
        )
        put_in.update(new - old)
        taken_out.update(old - new)
    return put_in, taken_out


def _follows_words(changes: Changes, fix: str) -> bool:
    """Whether a fix in prose has a command that was run, or every word that an edit put in."""
    told = {word.strip("`'\".,;:()") for word in fix.split()} | set(fix.split())
    told |= {word.lower() for word in told}
    quoted = re.findall(r"`([^`]+)`", fix) or [fix]
    if any(is_among(text, changes.commands) for text in quoted):
        return True
    if any((words := _words(command)) and told.issuperset(words) for command in changes.commands):
        return True
    tokens = set(re.findall(r"\w+", fix))
    put_in = ({*re.findall(r"\w+", " ".join(_difference([hunk])[0]))} for hunk in changes.edits)
    return any(words and words <= tokens for words in put_in)
