"""How new a checkout's copy of a file is, so that an older one never supersedes it."""

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain.records import record_id

COMMIT_DIGITS = 12


class Version(Struct, frozen=True, omit_defaults=True):
    """A file in one checkout, or its absence there."""

    checkout: str = ""
    sender: str = ""
    """For a client's checkout, the name on its token."""
    head_time: int = 0
    """The time of the commit that was checked out."""
    commit: str = ""
    """The last commit that changed the file, if any did."""
    time: int = 0
    """The latest time among the commits that changed it, which no wrong clock can turn back."""
    changes: int = 0
    """How many they are. This orders two commits of one second."""
    edited: int = 0
    """If it differs from that commit, when it was last written, in nanoseconds."""
    is_shallow: bool = False
    """Whether the clone's history ends at that commit, so that the file may be older."""

    def rank(self) -> tuple[int, int, int]:
        return self.time, self.changes, self.edited


class History(Struct, frozen=True, omit_defaults=True):
    """What one checkout knows of the files that are being learned from it."""

    key: str
    """What their keys start with."""
    checkout: str = ""
    sender: str = ""
    head_time: int = 0
    is_shallow: bool = False
    first_commit: str = ""
    versions: dict[str, Version] = {}
    """By `file_id`, for the files that are there and those that once were."""
    deleted: list[str] = []
    """The ids of the notes among the latter."""
    commits: frozenset[str] = frozenset()
    """Those that the checkout is based on."""
    unmerged: frozenset[str] = frozenset()
    """Those of them that the main branch lacks."""
    undone: frozenset[str] = frozenset()
    """Those that a reset, an amendment or a rebase has taken out of the checkout."""
    on_other_branches: dict[str, int] = {}
    """By `file_id`, when another local branch last changed a file."""

    def version_of(self, file: str) -> Version:
        version = self.versions.get(file) or Version(is_shallow=self.is_shallow)
        return replace(
            version, checkout=self.checkout, sender=self.sender, head_time=self.head_time
        )

    def may_supersede(self, file: str, known: Version) -> bool:
        """Whether this checkout's copy of a file is at least as new as the one that memory has."""
        ours = self.version_of(file)
        is_same_checkout = (ours.checkout, ours.sender) == (known.checkout, known.sender)
        if known.commit == ours.commit and not (ours.is_shallow and not ours.commit):
            if is_same_checkout and not self._was_committed_elsewhere(file, known):
                return True
            return (is_same_checkout and ours.edited > 0) or ours.edited >= known.edited
        if not known.commit:
            return bool(ours.commit) or is_same_checkout
        if known.commit in self.commits or (is_same_checkout and known.commit in self.undone):
            return True
        # It is behind or has diverged, unless the main branch took the change by a squash or a
        # rebase, or its history is too short to show it.
        if ours.commit in self.unmerged:
            return False
        if ours.is_shallow or known.is_shallow:
            return ours.head_time > known.head_time
        return ours.rank() > known.rank()

    def _was_committed_elsewhere(self, file: str, known: Version) -> bool:
        return 0 < known.edited // 10**9 <= self.on_other_branches.get(file, 0)


def file_id(key: str) -> str:
    """Return what a file's version is stored under. Its name would outlast a purge."""
    return record_id(key)
