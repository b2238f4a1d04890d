"""A lesson's confidence, recurrence and staleness, computed from its outcomes and sightings."""

import math
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain.lessons import Grading, Lesson, Outcome, Sighting
from memory_pipeline.domain.signature_rules import Cause

PROVEN = 0.7  # A lesson is proven while its confidence is above this.


FAILURES_TO_RETIRE = 3


class Standing(Struct, frozen=True, omit_defaults=True):
    """A lesson with its track record: outcomes, sightings, promotion and replacement."""

    lesson: Lesson
    outcomes: tuple[Outcome, ...] = ()
    sightings: tuple[Sighting, ...] = ()
    """Sorted by time."""
    passed_in: tuple[str, ...] = ()
    """The hashes of the other projects in which the wrong command has succeeded."""
    is_promoted: bool = False
    was_replaced: bool = False
    """Whether another lesson has superseded this one. Restoring it does not clear this flag."""

    def after(self, update: Outcome | Sighting) -> "Standing":
        """Return a copy with an outcome or sighting added. An outcome replaces its run's last."""
        if isinstance(update, Outcome):
            others = (outcome for outcome in self.outcomes if outcome.run != update.run)
            return replace(self, outcomes=(*others, update))
        if update.elsewhere:
            return replace(self, passed_in=(*self.passed_in, update.elsewhere))
        sightings = sorted((*self.sightings, update), key=lambda sighting: sighting.time)
        return replace(self, sightings=tuple(sightings))

    def has(self, update: Outcome | Sighting) -> bool:
        """Return whether an outcome or a sighting is already counted."""
        # A failure is new even if the same run was first counted as a success.
        if isinstance(update, Outcome):
            same = (outcome for outcome in self.outcomes if outcome.run == update.run)
            return any(update.worked or not outcome.worked for outcome in same)
        if update.elsewhere:
            return update.elsewhere in self.passed_in
        return any(sighting.run == update.run for sighting in self.sightings)

    def is_news(self, sighting: Sighting) -> bool:
        """Return whether a sighting is worth storing: it is new and would change the streak.

        One from another project only has to be new.
        """
        if self.has(sighting) or sighting.elsewhere:
            return not self.has(sighting)
        earlier = [seen for seen in self.sightings if seen.time <= sighting.time]
        if sighting.passed:
            return not (earlier and earlier[-1].passed)
        return sighting.conversation not in self.unbroken(sighting.time)

    @property
    def worked(self) -> int:
        """How many times the fix has worked, including the run in which it was observed."""
        return bool(self.lesson.runs) + sum(outcome.worked for outcome in self.outcomes)

    @property
    def failed(self) -> int:
        return sum(not outcome.worked for outcome in self.outcomes)

    @property
    def seen(self) -> int:
        """The number of conversations in which the error occurred."""
        # A successful outcome without a time counts as one conversation.
        conversations = {seen.conversation for seen in self.sightings if not seen.passed}
        undated = sum(outcome.worked and not outcome.time for outcome in self.outcomes)
        runs, sighted = self.lesson.runs, {seen.run for seen in self.sightings}
        is_counted = bool(self.lesson.time and conversations) or not sighted.isdisjoint(runs)
        return len(conversations) + undated + bool(runs and not is_counted)

    @property
    def streak(self) -> int:
        """The number of conversations with the error since the wrong command last succeeded."""
        return len(self.unbroken()) if self.has_passed else self.seen

    def unbroken(self, until: float = math.inf) -> set[str]:
        """Return the conversations with the error since the wrong command last succeeded."""
        earlier = (sighting for sighting in reversed(self.sightings) if sighting.time <= until)
        return {seen.conversation for seen in takewhile(lambda seen: not seen.passed, earlier)}

    @property
    def has_passed(self) -> bool:
        return any(sighting.passed for sighting in self.sightings)

    @property
    def is_stale(self) -> bool:
        """Whether the wrong command has succeeded, and has not failed since."""
        return self.has_passed and not self.streak

    @property
    def last_seen(self) -> float:
        return max((seen.time for seen in self.sightings if not seen.passed), default=0)

    @property
    def confidence(self) -> float:
        """The fix's success rate, smoothed with a prior of three successes in four."""
        successes = len(self.outcomes) - self.failed
        return round((successes + 3) / (len(self.outcomes) + 4), 4)

    @property
    def is_proven(self) -> bool:
        return self.confidence > PROVEN

    @property
    def keeps_failing(self) -> bool:
        latest = self.outcomes[-FAILURES_TO_RETIRE:]
        return len(latest) == FAILURES_TO_RETIRE and not any(outcome.worked for outcome in latest)


class SignedLesson(Struct, frozen=True):
    """A lesson and its track record, with the root causes and kind derived from its evidence."""

    standing: Standing
    causes: tuple[Cause, ...]
    grading: Grading

    @property
    def lesson(self) -> Lesson:
        return self.standing.lesson

    @property
    def is_advice(self) -> bool:
        return self.grading.kind != "work"

    @property
    def confidence(self) -> float:
        """The standing's confidence, halved if the fix is harmful."""
        # A program that checks only this number must not accept a harmful fix.
        return round(self.standing.confidence / (2 if self.grading.harm else 1), 4)

    @property
    def is_advisable(self) -> bool:
        """Whether the lesson may be offered without a failure's output to match it against."""
        is_telling = not all(cause.vague for cause in self.causes) or self.grading.correction
        standing = self.standing
        return self.is_advice and standing.is_proven and not standing.is_stale and bool(is_telling)

    def keys(self) -> frozenset[str]:
        return frozenset(cause.key for cause in self.causes)

    def merit(self) -> tuple[bool, bool, bool, int, float, int]:
        """Return a sort key for lessons, highest for proven advice that was never superseded."""
        standing = self.standing
        return (
            self.is_advice,
            not standing.was_replaced,
            standing.is_proven,
            len(self.causes),
            standing.confidence,
            len(standing.outcomes),
        )
