"""The events of the `learn` stream. Their type names and fields are a stored format."""

import msgspec
from msgspec import Struct

from memory_pipeline.domain.codec import Codec
from memory_pipeline.domain.file_versions import Version
from memory_pipeline.domain.lessons import Lesson, Outcome, Sighting
from memory_pipeline.domain.records import Document, Root
from memory_pipeline.domain.signature_rules import RuleTables


class TextStored(Struct, frozen=True):
    id: str
    text: str


class DocumentLearned(Struct, frozen=True):
    document: Document
    all_of: str | None = None


class DocumentRemoved(Struct, frozen=True):
    key: str
    all_of: str | None = None


class FileDated(Struct, frozen=True):
    """The version of a file that memory now reflects. It may be the file's deletion."""

    file: str
    """See `versions.file_id`."""
    version: Version


class RootLearned(Struct, frozen=True):
    root: Root


class RootRemoved(Struct, frozen=True):
    key: str


class RecordForgotten(Struct, frozen=True):
    id: str
    all_of: str | None = None
    """Here and on a document's events: the author, if all that they wrote is being forgotten."""


class RecordSuperseded(Struct, frozen=True):
    id: str
    by: str


class RecordRestored(Struct, frozen=True):
    id: str


class LessonLearned(Struct, frozen=True):
    lesson: Lesson


class OutcomeRecorded(Struct, frozen=True):
    outcome: Outcome


class MistakeSighted(Struct, frozen=True):
    sighting: Sighting


class LessonPromoted(Struct, frozen=True):
    id: str
    is_promoted: bool


class LessonRetired(Struct, frozen=True):
    id: str


class RulesSet(Struct, frozen=True):
    """All of the project's own rules, in place of those before."""

    rules: RuleTables


class Purged(Struct, frozen=True):
    """The audit of a purge. Its records and lessons stay out until they are restored."""

    ids: list[str]
    parts: dict[str, list[str]] = {}
    """By a lesson's or a long note's id, its records, which are restored with it."""
    lines: dict[str, list[str]] = {}
    """By stream, the new digests of the lines that were amended."""
    blobs: list[str] = []


class Erased(Struct, frozen=True):
    """What an event of any type is read as, once a purge has taken all its data."""


ERASED = b"{}"

Event = (
    TextStored
    | DocumentLearned
    | DocumentRemoved
    | FileDated
    | RootLearned
    | RootRemoved
    | RecordForgotten
    | RecordSuperseded
    | RecordRestored
    | LessonLearned
    | OutcomeRecorded
    | MistakeSighted
    | LessonPromoted
    | LessonRetired
    | RulesSet
    | Purged
    | Erased
)

_CODEC: Codec[Event] = Codec(Event)


class _Authored(Struct):
    author: str = ""


def encode_event(event: Event, author: str = "") -> tuple[str, bytes]:
    """The data is the event's fields, and then `author`. What is not given is left out."""
    fields = msgspec.structs.asdict(event) | {"author": author or None}
    given = {name: value for name, value in fields.items() if value is not None}
    return type(event).__name__, msgspec.json.encode(given)


def author_of(data: bytes) -> str:
    return msgspec.json.decode(data, type=_Authored).author


def decode_event(kind: str, data: bytes) -> Event:
    return Erased() if data == ERASED else _CODEC.parse(kind, data)
