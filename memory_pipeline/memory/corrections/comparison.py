"""What a correction is worked out from: two parts of command lines, and the first one's error."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from memory_pipeline.domain.capture_events import CommandRole
from memory_pipeline.memory.capture.invocations import is_verbosity
from memory_pipeline.memory.capture.roles import role_of
from memory_pipeline.memory.corrections.parts import Part
from memory_pipeline.signatures import error_categories
from memory_pipeline.signatures.error_categories import UsageErrors, is_named

Words = tuple[str, ...]


class Error(NamedTuple):
    """What a failed command printed."""

    summary: str
    complaints: UsageErrors

    @property
    def evidence(self) -> str:
        return self.complaints.output

    def is_something_missing(self) -> bool:
        found = error_categories.categories_of(self.summary) & {"dependency", "missing"}
        return bool(found) and not self.is_own_code()

    def is_own_code(self) -> bool:
        return error_categories.is_about_own_code(self.summary, self.evidence)

    def is_red_test(self) -> bool:
        return error_categories.is_red_test(self.summary, self.evidence)

    def is_verdict(self) -> bool:
        """Whether a check or a policy has said no, which only a change to the work can answer."""
        return self.is_own_code() or error_categories.is_verdict(self.evidence)

    def names(self, word: str) -> bool:
        return any(is_named(form, [self.summary]) for form in (word, word.removeprefix("./")))


class Comparison(NamedTuple):
    """A failed part and a later one. `before` and `after` are their words, less verbosity."""

    old: Part
    new: Part
    before: Words
    after: Words
    error: Error

    @classmethod
    def of(cls, old: Part, new: Part, error: Error) -> "Comparison":
        return cls(old, new, _significant(old.words, error), _significant(new.words, error), error)

    def roles(self) -> tuple[CommandRole, CommandRole]:
        return role_of(self.old.simple), role_of(self.new.simple)


def are_similar(left: Sequence[str], right: Sequence[str], least: float) -> bool:
    return SequenceMatcher(None, left, right).ratio() >= least


def _significant(words: Words, error: Error) -> Words:
    def is_kept(before: str, word: str) -> bool:
        is_idle = before and word != "--" and is_verbosity(words[0], before, word)
        return not is_idle or error.complaints.rejects(word)

    return tuple(
        word for before, word in zip(("", *words), words, strict=False) if is_kept(before, word)
    )
