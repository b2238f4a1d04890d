import math
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain.lessons import Grading, Lesson, Outcome, Sighting
from memory_pipeline.domain.signature_rules import Cause

PROVEN = 0.7


FAILURES_TO_RETIRE = 3


class Standing(Struct, frozen=True, omit_defaults=True):
    """A lesson with all that has happened to it."""

    lesson: Lesson
    outcomes: tuple[Outcome, ...] = ()
    sightings: tuple[Sighting, ...] = ()
    """In the order of their times."""
    passed_in: tuple[str, ...] = ()
    """The hashes of the other projects in which its wrong form has passed."""
    is_promoted: bool = False
    was_replaced: bool = False
    """Whether another lesson has taken its place. That stays so if it is restored."""

    def after(self, news: Outcome | Sighting) -> "Standing":
        if isinstance(news, Outcome):
            others = (outcome for outcome in self.outcomes if outcome.run != news.run)
            return replace(self, outcomes=(*others, news))
        if news.elsewhere:
            return replace(self, passed_in=(*self.passed_in, news.elsewhere))
        sightings = sorted((*self.sightings, news), key=lambda sighting: sighting.time)
        return replace(self, sightings=tuple(sightings))

    def has(self, news: Outcome | Sighting) -> bool:
        """Whether this is counted already. A run's success may still turn out to be a failure."""
        if isinstance(news, Outcome):
            same = (outcome for outcome in self.outcomes if outcome.run == news.run)
            return any(news.worked or not outcome.worked for outcome in same)
        if news.elsewhere:
            return news.elsewhere in self.passed_in
        return any(sighting.run == news.run for sighting in self.sightings)

    def is_news(self, sighting: Sighting) -> bool:
        """Whether a sighting adds a conversation to the streak of its time, or ends that streak."""
        if self.has(sighting) or sighting.elsewhere:
            return not self.has(sighting)
        earlier = [seen for seen in self.sightings if seen.time <= sighting.time]
        if sighting.passed:
            return not (earlier and earlier[-1].passed)
        return sighting.conversation not in self.unbroken(sighting.time)

    @property
    def worked(self) -> int:
        """A lesson that was observed has worked once by the time it is learned."""
        return bool(self.lesson.runs) + sum(outcome.worked for outcome in self.outcomes)

    @property
    def failed(self) -> int:
        return sum(not outcome.worked for outcome in self.outcomes)

    @property
    def seen(self) -> int:
        """In how many conversations its error was met. A success without a time stands for one."""
        conversations = {seen.conversation for seen in self.sightings if not seen.passed}
        undated = sum(outcome.worked and not outcome.time for outcome in self.outcomes)
        runs, sighted = self.lesson.runs, {seen.run for seen in self.sightings}
        is_counted = bool(self.lesson.time and conversations) or not sighted.isdisjoint(runs)
        return len(conversations) + undated + bool(runs and not is_counted)

    @property
    def streak(self) -> int:
        """In how many conversations its error was met since its wrong form last passed."""
        return len(self.unbroken()) if self.has_passed else self.seen

    def unbroken(self, until: float = math.inf) -> set[str]:
        """Return the conversations that met its error since its wrong form last passed."""
        earlier = (sighting for sighting in reversed(self.sightings) if sighting.time <= until)
        return {seen.conversation for seen in takewhile(lambda seen: not seen.passed, earlier)}

    @property
    def has_passed(self) -> bool:
        return any(sighting.passed for sighting in self.sightings)

    @property
    def is_stale(self) -> bool:
        return self.has_passed and not self.streak

    @property
    def last_seen(self) -> float:
        return max((seen.time for seen in self.sightings if not seen.passed), default=0)

    @property
    def confidence(self) -> float:
        """The share of successes, where being taught or first observed counts as three in four."""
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
        """What is harmful must not pass for a fix with a program that goes by this alone."""
        return round(self.standing.confidence / (2 if self.grading.harm else 1), 4)

    @property
    def is_advisable(self) -> bool:
        """Whether it may be given as a fix with no output at hand."""
        is_telling = not all(cause.vague for cause in self.causes) or self.grading.correction
        standing = self.standing
        return self.is_advice and standing.is_proven and not standing.is_stale and bool(is_telling)

    def keys(self) -> frozenset[str]:
        return frozenset(cause.key for cause in self.causes)

    def merit(self) -> tuple[bool, bool, bool, int, float, int]:
        """Rank rivals: advice that stands and is proven, then by errors covered, then by trust."""
        standing = self.standing
        return (
            self.is_advice,
            not standing.was_replaced,
            standing.is_proven,
            len(self.causes),
            standing.confidence,
            len(standing.outcomes),
        )
