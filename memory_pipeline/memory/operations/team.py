"""Operations by which a team's clients keep in step with their server."""

from typing import Annotated

from msgspec import Meta, Struct

from memory_pipeline.domain.lessons import Outcome, Sighting
from memory_pipeline.log import START, Position
from memory_pipeline.memory.operations import Operation, Route, Stores
from memory_pipeline.memory.operations.payloads import LessonFeed, SentLesson
from memory_pipeline.system.text import clean

_BATCH = Meta(max_length=100)
_Address = Annotated[str, Meta(min_length=1, max_length=1000)]
_LogPosition = tuple[Annotated[int, Meta(ge=0, le=10**12)], str]


class ShareResponse(Struct, frozen=True):
    events: int
    """How many events were new. Sharing the same again adds none."""


class ShareLessons(Operation[ShareResponse], frozen=True):
    """Store the lessons, outcomes and sightings that a client has observed, up to 100 of each."""

    route = Route("POST", "/memory/lessons", "write", "lessons")

    lessons: Annotated[list[SentLesson], _BATCH] = []
    outcomes: Annotated[list[Outcome], _BATCH] = []
    sightings: Annotated[list[Sighting], _BATCH] = []

    def execute(self, stores: Stores) -> ShareResponse:
        from memory_pipeline.memory.lessons.team_sync import receive_lessons

        events = receive_lessons(stores[0], self.lessons, self.outcomes, self.sightings)
        return ShareResponse(events)


class LessonFeeds(Struct, frozen=True):
    feeds: dict[str, LessonFeed]
    """A feed for the project and, if the caller may read it, one for `global`."""
    caller: str
    projects: list[str]


class GetLessonChanges(Operation[LessonFeeds], frozen=True):
    """Return the lessons that changed after each project's cursor, for a client's cache."""

    route = Route("POST", "/memory/lessons/changes", "read", "lookup")

    after: dict[str, _LogPosition] = {}

    def execute(self, stores: Stores) -> LessonFeeds:
        from memory_pipeline.memory.lessons.team_sync import changes_since

        feeds = {
            store.project: changes_since(store, Position(*self.after.get(store.project, START)))
            for store in stores
        }
        return LessonFeeds(feeds, stores[0].caller.name, stores[0].projects())


class ClaimResponse(Struct, frozen=True):
    is_ours: bool


class ClaimProject(Operation[ClaimResponse], frozen=True):
    """Tell whether the project belongs to the caller's repository.

    The first repository that asks with the write scope takes the project.
    """

    route = Route("POST", "/memory/claim", "read", "lookup")

    addresses: Annotated[list[_Address], Meta(min_length=1, max_length=100)]
    """Each `host/path` that the repository's origin has had."""

    def execute(self, stores: Stores) -> ClaimResponse:
        store = stores[0]
        may_write = store.caller.may("write", store.project)
        addresses = [clean(address).lower() for address in self.addresses]
        return ClaimResponse(store.registry().claim(store.project, addresses, may_write=may_write))
