"""What was done between two runs of a command, and what came of it."""

from collections.abc import Sequence

from msgspec import Struct

from memory_pipeline.domain.capture_events import CommandRun, Hunk, Offer
from memory_pipeline.domain.lessons import Correction
from memory_pipeline.memory.capture.hunks import LINE_LENGTH, is_prose

QUOTED_LINES = 6
"""An edit of up to so many lines in a file is put into words whole."""
_PHRASES = 8


class Changes(Struct, frozen=True):
    commands: tuple[str, ...] = ()
    edits: tuple[Hunk, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.commands or self.edits)

    def is_an_attempt(self) -> bool:
        """Whether these could be someone's try at a fix, as an edit to a README is not."""
        return bool(self.commands) or not all(map(is_prose, self.edits))

    def in_words(self) -> str:
        phrases = [f"run `{command}`" for command in self.commands]
        for path in dict.fromkeys(hunk.path for hunk in self.edits):
            phrases.append(_phrase(path, [hunk for hunk in self.edits if hunk.path == path]))
        if len(phrases) > _PHRASES:
            phrases[_PHRASES:] = [f"and {len(phrases) - _PHRASES} more"]
        sentence = "; ".join(phrases)
        return sentence[:1].upper() + sentence[1:]


class Try(Struct, frozen=True):
    """Changes after which the same failure came back."""

    changes: Changes
    is_in_place: bool = True

    def in_words(self) -> str:
        stays = self.is_in_place and self.changes.edits and self.changes.is_an_attempt()
        remark = " (left in place, so it may be needed as well)" if stays else ""
        return self.changes.in_words() + remark


class Fixed(Struct, frozen=True):
    """Causes that went away after some changes. It is a lesson once the command has passed."""

    failure: CommandRun
    after: CommandRun
    changes: Changes
    tries: tuple[Try, ...]
    correction: Correction | None = None

    def gone(self) -> set[str]:
        return set(self.failure.keys) - set(self.after.keys)


class Trial(Struct, frozen=True):
    """What came of the changes after some fixes were shown. It counts for one that they apply."""

    offer: Offer
    run: CommandRun
    worked: bool
    changes: Changes
    was_credited: bool = False

    @property
    def id(self) -> str:
        return f"{self.run.id}/outcomes"


def _phrase(path: str, hunks: Sequence[Hunk]) -> str:
    """What was done to one file. A small change is quoted."""
    removed = [text.strip() for hunk in hunks for text in hunk.removed if text.strip()]
    added = [text.strip() for hunk in hunks for text in hunk.added if text.strip()]
    action, place = hunks[0].action, f"in {path}, " if path else ""
    if action == "chmod":
        return f"chmod {added[0]} {path}"
    if removed and removed == added:
        first = next(text for hunk in hunks for text in hunk.added if text.strip())
        if len(first) == LINE_LENGTH:  # The change may be in what was cut off.
            return f"edit {path}"
        return f"{place}change the white space, as in {first!r}"
    if action == "delete" or not 0 < len(removed) + len(added) <= QUOTED_LINES:
        return f"{action} {path}"
    old, new = (", ".join(f"`{text}`" for text in texts) for texts in (removed, added))
    if action == "create":
        return f"create {path} with {new}"
    if old and new:
        return f"{place}replace {old} with {new}"
    return f"{place}add {new}" if new else f"{place}remove {old}"
