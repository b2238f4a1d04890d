"""Keep a checkout that is behind from superseding what a newer one has taught."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.file_versions import History, Version, file_id
from memory_pipeline.domain.records import ENTRY, Root, file_key
from memory_pipeline.index.sqlite.index import SqliteIndex
from memory_pipeline.log.file_log import timestamp
from memory_pipeline.memory.ingest.discovery import ReadResult, Survey
from memory_pipeline.memory.results import FileProblem
from memory_pipeline.sources.locations import is_within
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import stored_path

_MOST_NAMED = 5


class VersionGuard:
    """Decides under the log's lock, so that two checkouts may be learned at once."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._held_back: set[str] = set()
        """The keys of the files that differ here, and that memory has newer."""
        self._to_date: dict[str, History] = {}
        """By their ids, the files whose versions have yet to be recorded."""

    def admitted(self, readings: Iterable[ReadResult], index: SqliteIndex) -> Iterator[ReadResult]:
        """Leave out what an older copy of a file would change."""
        for reading in readings:
            if reading.draft:
                document = reading.draft.document
                known = index.catalog.document(document.key)
                is_same = known is not None and known.digest == document.digest
                if self._admit(document.key, index, differs=not is_same) or is_same:
                    yield reading
            elif not reading.end or self._admit(reading.end.place.key, index, differs=False):
                yield reading

    def removable(self, keys: Iterable[str], index: SqliteIndex) -> list[str]:
        """Leave out the files that a checkout lacks only because it is behind."""
        for history in self._survey.histories:
            known = index.versions(history.deleted)
            for id in history.deleted:
                if id not in known or history.may_supersede(id, known[id]):
                    self._to_date[id] = history
        return [key for key in keys if self._admit(key, index, differs=True)]

    def dated(self, index: SqliteIndex) -> list[e.Event]:
        """Return the events that record the versions admitted since the last call."""
        versions = {id: history.version_of(id) for id, history in self._to_date.items()}
        known, self._to_date = index.versions(versions), {}
        return [
            e.FileDated(id, version)
            for id, version in versions.items()
            if id not in known or _is_news(version, known[id])
        ]

    def current_roots(self, known: Iterable[Root]) -> list[Root]:
        """Return the roots that were named, but for those that a newer checkout stands for."""
        keys = {root.key for root in known}
        return [
            root
            for root in self._survey.roots
            if root.key not in keys or not self._held_back_in(root)
        ]

    def warnings(self) -> list[FileProblem]:
        return [
            FileProblem(root.path, _reason(root, keys))
            for root in self._survey.roots
            if (keys := self._held_back_in(root))
        ]

    def _held_back_in(self, root: Root) -> list[str]:
        """Return the keys below a root. Those of a nested repository count for the first root."""
        roots = self._survey.roots
        return sorted(
            key
            for key in self._held_back
            if next((other for other in roots if is_within(key, other.key)), roots[0]) == root
        )

    def _admit(self, key: str, index: SqliteIndex, *, differs: bool) -> bool:
        """Decide on a document's file, note the decision, and return whether it is new enough."""
        file = file_key(key)
        id = file_id(file)
        covering = [history for history in self._survey.histories if is_within(file, history.key)]
        if not covering:
            return True
        history = next((history for history in covering if id in history.versions), covering[0])
        if known := index.versions([id]).get(id):
            if known.edited and not known.sender and _has_vanished(file, index):
                known = replace(known, edited=0)
            is_new_enough = history.may_supersede(id, known)
        else:
            is_in_doubt = differs and self._predates(history, key, index)
            is_new_enough = not (is_in_doubt or file in self._held_back)
        if is_new_enough or self._survey.force:
            self._to_date[id] = history
            return True
        self._to_date.pop(id, None)
        self._held_back.update([file] if differs else [])
        return False

    def _predates(self, history: History, key: str, index: SqliteIndex) -> bool:
        """For a file with no version: whether another clone taught it after this copy changed."""
        known = index.catalog.document(key)
        if not known or any(is_within(known.path or "", root.path) for root in self._survey.roots):
            return False
        other = (
            None if history.sender else enclosing_repository(Path(stored_path(known.path or "")))
        )
        if other and other.first_commit() != history.first_commit:
            return False  # It came from a namesake.
        version = history.version_of(file_id(file_key(key)))
        changed = timestamp(max(version.time, version.edited / 1e9))
        steps = (step for id in known.record_ids() for step in index.catalog.history(id))
        return any(step.detail == known.source and step.time > changed for step in steps)


def _is_news(version: Version, known: Version) -> bool:
    return (version.commit, version.edited) != (known.commit, known.edited)


def _has_vanished(key: str, index: SqliteIndex) -> bool:
    """Whether a file was learned from a place that is gone, and its uncommitted edit with it."""
    keys = [key, *index.catalog.files_within(key + ENTRY, key + ENTRY)]
    document = next(filter(None, map(index.catalog.document, keys)), None)
    return bool(document and document.path and not os.path.exists(stored_path(document.path)))


def _reason(root: Root, keys: list[str]) -> str:
    names = [key.removeprefix(f"{root.key}/") for key in keys[:_MOST_NAMED]]
    more = f" and {len(keys) - _MOST_NAMED:,} more" if len(keys) > _MOST_NAMED else ""
    return (
        f"memory keeps its newer version of {', '.join(names)}{more}, which this checkout lacks. "
        "Pull or merge that change, or pass --force to learn the checkout as it is"
    )
