"""Keep an outdated checkout from overwriting what was learned from a newer one."""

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

_MAX_NAMED = 5


class VersionGuard:
    """A filter that drops the changes of files whose stored version is newer.

    Its methods are called under the log's lock, so two checkouts can be learned at the same time.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._rejected: set[str] = set()
        """The keys of the changed files that were rejected as outdated."""
        self._unrecorded: dict[str, History] = {}
        """The admitted files whose versions are not yet recorded, by file id."""

    def admitted(self, results: Iterable[ReadResult], index: SqliteIndex) -> Iterator[ReadResult]:
        """Yield the read results, except changes that come from an older copy of a file."""
        for result in results:
            if result.draft:
                document = result.draft.document
                known = index.catalog.document(document.key)
                is_same = known is not None and known.digest == document.digest
                if self._admit(document.key, index, differs=not is_same) or is_same:
                    yield result
            elif not result.end or self._admit(result.end.place.key, index, differs=False):
                yield result

    def removable(self, keys: Iterable[str], index: SqliteIndex) -> list[str]:
        """Return the keys to remove, except files that are absent only as the checkout is old."""
        for history in self._survey.histories:
            known = index.versions(history.deleted)
            for id in history.deleted:
                if id not in known or history.may_supersede(id, known[id]):
                    self._unrecorded[id] = history
        return [key for key in keys if self._admit(key, index, differs=True)]

    def dated(self, index: SqliteIndex) -> list[e.Event]:
        """Return the events that record the file versions admitted since the last call."""
        versions = {id: history.version_of(id) for id, history in self._unrecorded.items()}
        known, self._unrecorded = index.versions(versions), {}
        return [
            e.FileDated(id, version)
            for id, version in versions.items()
            if id not in known or _differs(version, known[id])
        ]

    def current_roots(self, known: Iterable[Root]) -> list[Root]:
        """Return the named roots, except stored ones of which this is an outdated checkout."""
        keys = {root.key for root in known}
        roots = self._survey.roots
        return [root for root in roots if root.key not in keys or not self._rejected_in(root)]

    def warnings(self) -> list[FileProblem]:
        return [
            FileProblem(root.path, _reason(root, keys))
            for root in self._survey.roots
            if (keys := self._rejected_in(root))
        ]

    def _rejected_in(self, root: Root) -> list[str]:
        """Return the keys of the rejected files below a root."""
        # Files of a nested repository are below no root's key, and count for the first root.
        roots = self._survey.roots
        return sorted(
            key
            for key in self._rejected
            if next((other for other in roots if is_within(key, other.key)), roots[0]) == root
        )

    def _admit(self, key: str, index: SqliteIndex, *, differs: bool) -> bool:
        """Return whether a document's file is new enough to store, and record the decision."""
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
        else:  # With no recorded version, fall back on the times of the log's events.
            is_in_doubt = differs and self._predates(history, key, index)
            is_new_enough = not (is_in_doubt or file in self._rejected)
        if is_new_enough or self._survey.force:
            self._unrecorded[id] = history
            return True
        self._unrecorded.pop(id, None)
        self._rejected.update([file] if differs else [])
        return False

    def _predates(self, history: History, key: str, index: SqliteIndex) -> bool:
        """Return whether another clone stored a document after this copy last changed."""
        known = index.catalog.document(key)
        if not known or any(is_within(known.path or "", root.path) for root in self._survey.roots):
            return False
        path = Path(stored_path(known.path or ""))
        other = None if history.sender else enclosing_repository(path)
        if other and other.first_commit() != history.first_commit:
            return False  # The document came from another repository of the same name.
        version = history.version_of(file_id(file_key(key)))
        changed = timestamp(max(version.time, version.edited / 1e9))
        steps = (step for id in known.record_ids() for step in index.catalog.history(id))
        return any(step.detail == known.source and step.time > changed for step in steps)


def _differs(version: Version, known: Version) -> bool:
    return (version.commit, version.edited) != (known.commit, known.edited)


def _has_vanished(key: str, index: SqliteIndex) -> bool:
    """Return whether the checkout that a file was learned from is gone, with its edits."""
    keys = [key, *index.catalog.files_within(key + ENTRY, key + ENTRY)]
    document = next(filter(None, map(index.catalog.document, keys)), None)
    return bool(document and document.path and not os.path.exists(stored_path(document.path)))


def _reason(root: Root, keys: list[str]) -> str:
    names = [key.removeprefix(f"{root.key}/") for key in keys[:_MAX_NAMED]]
    more = f" and {len(keys) - _MAX_NAMED:,} more" if len(keys) > _MAX_NAMED else ""
    return (
        f"memory keeps its newer version of {', '.join(names)}{more}, which this checkout lacks. "
        "Pull or merge that change, or pass --force to learn the checkout as it is"
    )
