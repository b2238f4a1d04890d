"""Count what learning changes, from the catalog as it stands before each write."""

from collections.abc import Iterator

from msgspec import Struct

from memory_pipeline.domain.records import ENTRY, file_key
from memory_pipeline.index import Catalog
from memory_pipeline.memory.discovery import Survey, problem
from memory_pipeline.memory.results import FileProblem, Learned
from memory_pipeline.sources.documents import Draft
from memory_pipeline.sources.locations import SourceLocation


class End(Struct, frozen=True):
    """A file was read to its end."""

    place: SourceLocation
    is_sound: bool
    """Whether every entry could be read. If not, a missing one may be among those that failed."""
    has_text: bool


class Reading(Struct, frozen=True):
    """One document of a file, or its end. Without a draft, the problems are what was skipped."""

    draft: Draft | None
    problems: list[FileProblem]
    end: End | None = None


class Tally:
    def __init__(self, survey: Survey) -> None:
        self.gone = list(survey.gone)
        """The keys of the documents to remove."""
        self._skipped, self._warnings = list(survey.skipped), list(survey.warnings)
        self._named = {root.key for root in survey.roots}
        self._files: set[str] = set()
        self._read: set[str] = set()
        self._before: set[str] = set()
        self._now: set[str] = set()
        self._added = self._secrets = 0

    def count(self, reading: Reading, catalog: Catalog) -> None:
        if reading.end:
            self._note_missing(reading.end, catalog)
        if reading.draft is None:
            self._skipped += reading.problems
            return
        document = reading.draft.document
        self._files.add(file_key(document.key))
        self._warnings += reading.problems
        self._secrets += reading.draft.secrets
        self._warnings += _hidden_texts(reading.draft, catalog)
        self._note_replaced(document.key, catalog)
        for id in set(document.record_ids()) - self._now - self._before:
            stored = catalog.record(id)
            self._added += not ((stored and stored.occurrences) or catalog.hidden(id))
        self._now.update(document.record_ids())

    def finish(self, project: str, catalog: Catalog) -> Learned:
        """Call this before the files that are gone are removed."""
        # No walk finds a file under a key in which a purged text is masked.
        self.gone = [key for key in self.gone if key not in self._read]
        for key in self.gone:
            self._note_replaced(key, catalog)
        dropped = filter(None, map(catalog.record, self._before - self._now))
        superseded = sum(
            not stored.hidden and all(place.document in self._read for place in stored.occurrences)
            for stored in dropped
        )
        return Learned(
            project=project,
            files=len(self._files),
            added=self._added,
            unchanged=len(self._now) - self._added,
            superseded=superseded,
            redacted=self._secrets,
            skipped=self._skipped,
            warnings=self._warnings,
        )

    def _note_missing(self, end: End, catalog: Catalog) -> None:
        """Note what a file held before, and holds no more."""
        key = end.place.key
        held = catalog.files_within(key + ENTRY, key + ENTRY)
        if key not in self._read and catalog.document(key):
            held.add(key)
        if key in self._named and end.is_sound and not end.has_text:
            self._warnings.append(problem(end.place, "it has no text, records or doc comments"))
        missing = held - self._read
        if end.is_sound:
            self.gone += sorted(missing)
        elif missing:
            reason = f"its earlier entries stay until its bad ones are mended: {len(missing):,}"
            self._warnings.append(problem(end.place, reason))

    def _note_replaced(self, key: str, catalog: Catalog) -> None:
        self._read.add(key)
        if known := catalog.document(key):
            self._before.update(known.record_ids())


def _hidden_texts(draft: Draft, catalog: Catalog) -> Iterator[FileProblem]:
    """The parts of a new or changed file that search will not find."""
    path = draft.document.path or draft.document.source
    lines = {chunk.id: chunk.lines[0] for chunk in draft.document.chunks}
    for id in draft.texts:
        if why := catalog.hidden(id):
            undo = f"`mem forget {id} --undo` brings it back"
            remedy = "take it out of the file too" if why == "purged" else undo
            yield FileProblem(path, f"the text at line {lines[id]} was {why}; {remedy}")
