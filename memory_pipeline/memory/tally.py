"""Count what learning changes, from the catalog as it stands before each write."""

from collections.abc import Iterator

from msgspec import Struct

from memory_pipeline.index import Catalog
from memory_pipeline.memory.discovery import Survey
from memory_pipeline.memory.results import FileProblem, Learned
from memory_pipeline.sources.documents import Draft


class Reading(Struct, frozen=True):
    """What came of reading one file. Without a draft, the problem is why it was skipped."""

    draft: Draft | None
    problems: list[FileProblem]


class Tally:
    def __init__(self, survey: Survey) -> None:
        self._gone = survey.gone
        self._skipped, self._warnings = list(survey.skipped), list(survey.warnings)
        self._read: set[str] = set()
        self._before: set[str] = set()
        self._now: set[str] = set()
        self._added = self._secrets = 0

    def count(self, reading: Reading, catalog: Catalog) -> None:
        if reading.draft is None:
            self._skipped += reading.problems
            return
        document = reading.draft.document
        self._warnings += reading.problems
        self._secrets += reading.draft.secrets
        self._warnings += _hidden_texts(reading.draft, catalog)
        self._note_replaced(document.key, catalog)
        for id in set(document.record_ids()) - self._now - self._before:
            stored = catalog.record(id)
            self._added += not (stored and (stored.occurrences or stored.hidden))
        self._now.update(document.record_ids())

    def finish(self, project: str, catalog: Catalog) -> Learned:
        """Call this before the files that are gone are removed."""
        files = len(self._read)
        for key in self._gone:
            self._note_replaced(key, catalog)
        dropped = filter(None, map(catalog.record, self._before - self._now))
        superseded = sum(
            not stored.hidden and all(place.document in self._read for place in stored.occurrences)
            for stored in dropped
        )
        return Learned(
            project=project,
            files=files,
            added=self._added,
            unchanged=len(self._now) - self._added,
            superseded=superseded,
            redacted=self._secrets,
            skipped=self._skipped,
            warnings=self._warnings,
        )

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
            remedy = f"`mem forget {id} --undo` brings it back"
            yield FileProblem(path, f"the text at line {lines[id]} was {why}; {remedy}")
