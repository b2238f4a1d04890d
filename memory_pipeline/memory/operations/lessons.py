"""Requests about failures and their fixes."""

from typing import Annotated

from msgspec import Meta, Struct

from memory_pipeline.domain.lesson_confidence import Standing
from memory_pipeline.domain.lessons import Lesson, Outcome, Sighting
from memory_pipeline.domain.records import Hidden
from memory_pipeline.domain.signature_rules import RuleTables
from memory_pipeline.log import START, Position
from memory_pipeline.memory.lessons.results import DEFAULT_BUDGET, Match
from memory_pipeline.memory.operations import Request, Strict

MOST_SHARED = 100

Cursor = tuple[Annotated[int, Meta(ge=0, le=10**12)], str]
"""A position in the server's log."""


class Sig(Request, frozen=True):
    route = "/memory/sig"

    output: str
    tool: str | None = None


class Signed(Struct, frozen=True):
    signature: str
    family: str
    tool: str | None
    summary: str
    excerpt: str


class Teach(Request, frozen=True):
    route = "/memory/teach"

    output: str
    fix: str
    tool: str | None = None
    by_agent: bool = False


class Lookup(Request, frozen=True):
    route = "/memory/lookup"

    output: str | None = None
    tool: str | None = None
    floor: float | None = None
    similar: bool = False


class LookedUp(Struct, frozen=True):
    signature: str | None
    matches: list[Match]
    degraded: list[str]


class GetContext(Request, frozen=True):
    route = "/memory/context"

    tool: str | None = None
    task: str | None = None
    budget: int = DEFAULT_BUDGET
    output: str | None = None


class GetRules(Request, frozen=True):
    method, route = "GET", "/memory/rules"


class SetRules(Request, frozen=True):
    route = "/memory/rules"

    rules: RuleTables


class Rules(Struct, frozen=True):
    rules: RuleTables


class SentLesson(Strict, frozen=True):
    lesson: Lesson
    supersedes: str | None = None


class Share(Request, frozen=True):
    route = "/memory/lessons"

    lessons: Annotated[list[SentLesson], Meta(max_length=MOST_SHARED)] = []
    outcomes: Annotated[list[Outcome], Meta(max_length=MOST_SHARED)] = []
    sightings: Annotated[list[Sighting], Meta(max_length=MOST_SHARED)] = []


class Shared(Struct, frozen=True):
    """How many events were new. To share the same again adds none."""

    events: int


class GetChanges(Request, frozen=True):
    route = "/memory/lessons/changes"

    after: dict[str, Cursor] = {}


class LessonChange(Struct, frozen=True):
    standing: Standing
    hidden: Hidden | None


class LessonFeed(Struct, frozen=True):
    """The present state of what has changed in one project."""

    cursor: Position = START
    lessons: list[LessonChange] = []
    rules: RuleTables | None = None
    more: bool = False
    afresh: bool = False
    """Whether the caller's cursor was not of this log, so that all it has cached is void."""
    purged: list[str] = []


class Changes(Struct, frozen=True):
    feeds: dict[str, LessonFeed]
    """For the project and, if the caller may read it, for `global`."""
    caller: str
    projects: list[str]
