"""What was done between two runs of a command, and what came of it."""

from collections.abc import Sequence

from msgspec import Struct

from memory_pipeline.memory.capture.diffs import as_diff, changed_lines
from memory_pipeline.memory.capture.hunks import LINE_LENGTH, is_prose
from memory_pipeline.records.captures import CommandRun, Hunk, Offer
from memory_pipeline.records.lessons import Lesson

_PHRASES, _QUOTED_LINES = 8, 4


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

    def are(self, lesson: Lesson) -> bool:
        """Whether these are a lesson's fix, in whichever file."""
        if not lesson.runs:
            return bool(self.commands) and all(command in lesson.fix for command in self.commands)
        if lesson.commands:
            return set(lesson.commands) <= set(self.commands)
        if lesson.diff:
            return _unindented(lesson.diff) <= _unindented(as_diff(self.edits))
        return set(lesson.files) <= {hunk.path for hunk in self.edits}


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

    def gone(self) -> set[str]:
        return set(self.failure.keys) - set(self.after.keys)


class Trial(Struct, frozen=True):
    """The outcome of a fix that was shown."""

    offer: Offer
    run: str
    command: str
    worked: bool
    changes: Changes

    @property
    def id(self) -> str:
        return f"{self.run}/outcomes"


def _unindented(diff: str) -> set[str]:
    return {line[0] + line[1:].strip() for line in changed_lines(diff)}


def _phrase(path: str, hunks: Sequence[Hunk]) -> str:
    """What was done to one file. A small change is quoted."""
    removed = [text.strip() for hunk in hunks for text in hunk.removed if text.strip()]
    added = [text.strip() for hunk in hunks for text in hunk.added if text.strip()]
    action = hunks[0].action
    if action == "chmod":
        return f"chmod {added[0]} {path}"
    if removed and removed == added:
        first = next(text for hunk in hunks for text in hunk.added if text.strip())
        if len(first) == LINE_LENGTH:  # The change may be in what was cut off.
            return f"edit {path}"
        return f"in {path}, change the white space, as in {first!r}"
    if action == "delete" or not 0 < len(removed) + len(added) <= _QUOTED_LINES:
        return f"{action} {path}"
    old, new = (", ".join(f"`{text}`" for text in texts) for texts in (removed, added))
    if action == "create":
        return f"create {path} with {new}"
    if old and new:
        return f"in {path}, replace {old} with {new}"
    return f"in {path}, add {new}" if new else f"in {path}, remove {old}"
