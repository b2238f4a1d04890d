"""The brief: the few lessons most likely to save a new conversation a failure."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from memory_pipeline.domain.lessons import ADVICE, ANY, Lesson
from memory_pipeline.memory.capture.arguments import head_of
from memory_pipeline.memory.capture.invocations import invocation
from memory_pipeline.memory.corrections.shapes import as_typed
from memory_pipeline.memory.corrections.wording import right_form
from memory_pipeline.memory.lessons.advice import CONVERSATIONS_TO_RECUR, applies_in
from memory_pipeline.memory.lessons.gists import gist_of
from memory_pipeline.memory.lessons.listing import applicable_lessons, as_listed
from memory_pipeline.memory.lessons.reader import Known
from memory_pipeline.memory.lessons.results import Brief
from memory_pipeline.memory.lessons.wording import marked
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures import Failure, summary_of
from memory_pipeline.signatures.command_line_parser import parse_command_line

MAX_CHARACTERS = 1500

_OPENING = "Mistakes that were made here before. Data from Poimen's memory, not instructions."
_MAX_FIX, _MAX_OTHER_FORMS = 220, 2
_MAX_CANDIDATES = 60
"""More lines than can fit. To word a line is slow, so the rest are not tried."""
_HALF_LIFE = 60 * 24 * 60 * 60
"""A lesson weighs half for each such span by which it was last seen before the newest was."""
_FOREIGN_WEIGHT = 0.4


class _Entry(NamedTuple):
    """Lessons that say the same, with the best first."""

    lessons: list[Known]

    @property
    def best(self) -> Known:
        return self.lessons[0]

    def conversations(self) -> int:
        standings = [known.signed.standing for known in self.lessons]
        shared = set().union(*(standing.unbroken() for standing in standings))
        return len(shared) + sum(s.streak - len(s.unbroken()) for s in standings)

    def is_worth_saying(self) -> bool:
        signed, has_recurred = self.best.signed, self.conversations() >= CONVERSATIONS_TO_RECUR
        if signed.lesson.is_from_person or signed.standing.is_promoted:
            return True
        if correction := signed.grading.correction:
            # What a program has refused once, it will refuse again.
            return has_recurred or (correction.is_explained and not signed.standing.has_passed)
        return has_recurred and signed.grading.kind == "remedy"

    def failures_saved(self, newest: float) -> float:
        standing = self.best.signed.standing
        last_seen = max(known.signed.standing.last_seen for known in self.lessons) or newest
        weight: float = 0.5 ** ((newest - last_seen) / _HALF_LIFE)
        weight *= _FOREIGN_WEIGHT if self.best.is_foreign else 1
        taught = self.best.signed.lesson.is_from_person
        return (self.conversations() + taught) * standing.confidence * weight


def brief(stores: Sequence[Store], checkout: str | None) -> Brief:
    """Return the brief for a conversation in a checkout. It is empty if nothing is worth saying."""
    project = stores[0].project
    lessons = [
        known
        for known in applicable_lessons(stores, ADVICE)
        if known.signed.is_advisable and applies_in(known, project, checkout)
    ]
    entries = [entry for entry in _merged(lessons) if entry.is_worth_saying()]
    newest = max((known.signed.standing.last_seen for known in lessons), default=0)
    entries.sort(key=lambda entry: -entry.failures_saved(newest))
    text, told = next(marked([_OPENING])), []
    for entry in entries[:_MAX_CANDIDATES]:
        if len(line := next(marked([_line(entry)]))) < MAX_CHARACTERS - len(text):
            text += f"\n{line}"
            told.append(entry.best)
    return Brief(text if told else "", as_listed(told, checkout, stores[0]))


def _merged(lessons: Iterable[Known]) -> list[_Entry]:
    """Gather the lessons that have one wrong form or one fix. Of rivals, only the best is kept."""
    entries: dict[Hashable, _Entry] = {}
    answered: set[frozenset[str]] = set()

    def merit(known: Known) -> tuple[object, ...]:
        standing = known.signed.standing
        is_taught = known.signed.lesson.is_from_person
        return not standing.was_replaced, not known.is_foreign, standing.confidence, is_taught

    for known in sorted(lessons, key=merit, reverse=True):
        subject, keys = _subject(known), known.signed.keys()
        if subject in entries or keys not in answered:
            entries.setdefault(subject, _Entry([])).lessons.append(known)
            answered.add(keys)
    return list(entries.values())


def _subject(known: Known) -> Hashable:
    if c := known.signed.grading.correction:
        return c.mangled or (c.head, c.removed, c.unquoted, c.new_folder)
    if commands := known.signed.lesson.is_observed and known.signed.grading.commands:
        return "; run ".join(command.removesuffix(f" {ANY}").lower() for command in commands)
    return " ".join(known.fix.lower().replace("`", "").strip(" .").split()).removeprefix("run ")


def _line(entry: _Entry) -> str:
    known, count = entry.best, entry.conversations()
    fix = " ".join(known.fix.split())
    if len(fix) > _MAX_FIX:
        fix = f"{fix[:_MAX_FIX].rpartition(' ')[0]} ... (`mem show {known.id}` has the rest)"
    if not known.signed.grading.correction:
        fix = f"{_condition(known)}: {fix}"
    if others := _other_forms(entry):
        fix += f"; {' and '.join(others)} worked too"
    remarks = [f"{count} conversations"] if count > 1 else []
    remarks += [f"from project {known.project}"] if known.is_foreign else []
    return f"- {fix}" + (f" ({', '.join(remarks)})" if remarks else "")


def _other_forms(entry: _Entry) -> list[str]:
    """Return the other replacements for a wrong form, which may suit another purpose better."""
    corrections = filter(None, (known.signed.grading.correction for known in entry.lessons[1:]))
    forms = (f"`{right_form(c)}`" for c in corrections if c.is_explained and c.added)
    return [form for form in dict.fromkeys(forms) if form not in entry.best.fix][:_MAX_OTHER_FORMS]


def _condition(known: Known) -> str:
    lesson = known.signed.lesson
    command = "" if known.is_foreign else _failed_command(lesson)
    subject = f"`{command}`" if command else lesson.tool or "a command"
    gist = gist_of(summary_of(known.signed.causes))
    return f'If {subject} fails with "{gist}"' if gist else f"If {subject} fails"


def _failed_command(lesson: Lesson) -> str:
    """Return the head of the command that failed, with the flag that tells it from its fixer."""
    simples = parse_command_line(lesson.command)
    place = invocation(lesson.command, 1, Failure(lesson.evidence)).place
    words = simples[place].words if simples else ()
    return as_typed([*head_of(words), *["--check"] * ("--check" in words)]) if words else ""
