"""Edits as hunks: compute, combine and filter them, and write them as a diff or in words."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from memory_pipeline.domain.capture_events import Hunk

_MAX_HUNK_LINES = 30
_MAX_FILE_HUNKS = 12
MAX_LINE_LENGTH = 200
_MAX_COMPARED_LINES = 2000
_PROSE = re.compile(
    r"(?i)\.(?:md|rst|adoc)$|(?:^|/)(?:readme|changelog|changes|license|notes|todo|authors)(?:\.txt)?$"
)
_DATA = re.compile(r"\.(?:txt|xml|csv|tsv|html|json|jsonl|dat|map)$")
_PROJECT_CONFIG = re.compile(
    r"requirements|constraints|CMakeLists|package\.json|config|settings|pom\.xml"
)

TRUNCATION_MARK = "\n..."

_MAX_DIFF_LENGTH = 2400
# A line of SQL or Lua may start with `-- `, so its removal looks like half a header.
_HEADER = re.compile(r"^--- (.*)\n(?:\+\+\+ \1|\.\.\.\Z)$", re.M)

MAX_QUOTED_LINES = 6
"""The most changed lines of a file that a fix's description quotes in full."""
_MAX_PHRASES = 8


class ChangeSet(Struct, frozen=True):
    """The commands run and the edits made between two runs of a command."""

    commands: tuple[str, ...] = ()
    edits: tuple[Hunk, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.commands or self.edits)

    def is_an_attempt(self) -> bool:
        """Return whether these changes could be an attempt at a fix, unlike a README edit."""
        return bool(self.commands) or not all(map(is_prose, self.edits))

    def describe(self) -> str:
        """Describe the changes in one sentence, such as "Run `make`; edit app.py"."""
        phrases = [f"run `{command}`" for command in self.commands]
        for path in dict.fromkeys(hunk.path for hunk in self.edits):
            phrases.append(_phrase(path, [hunk for hunk in self.edits if hunk.path == path]))
        if len(phrases) > _MAX_PHRASES:
            phrases[_MAX_PHRASES:] = [f"and {len(phrases) - _MAX_PHRASES} more"]
        sentence = "; ".join(phrases)
        return sentence[:1].upper() + sentence[1:]


def hunks_between(path: str, old: str | None, new: str | None) -> list[Hunk]:
    """Return the hunks between two texts, capped in number and size. `None` is an absent file."""
    before, after = (old or "").splitlines(), (new or "").splitlines()
    if old is None or new is None:
        action: Literal["create", "delete"] = "create" if old is None else "delete"
        return [Hunk(path, action, _capped(before), _capped(after), line=1)]
    # Matching is quadratic at worst, so skip the common prefix and suffix, and cap the rest.
    start = _common_prefix_length(before, after)
    end = _common_prefix_length(before[start:][::-1], after[start:][::-1])
    a, b = before[start : len(before) - end], after[start : len(after) - end]
    matcher = SequenceMatcher(None, a[:_MAX_COMPARED_LINES], b[:_MAX_COMPARED_LINES])
    return [
        Hunk(
            path,
            "edit",
            removed=_capped(a[i:j]),
            added=_capped(b[k:m]),
            before=_capped(after[max(start + k - 1, 0) : start + k]),
            after=_capped(after[start + m : start + m + 1]),
            line=start + k + 1,
        )
        for tag, i, j, k, m in matcher.get_opcodes()
        if tag != "equal"
    ][:_MAX_FILE_HUNKS]


def format_diff(hunks: Sequence[Hunk]) -> str:
    """Write hunks as the diff that a lesson stores, truncated if it is too long."""
    lines: list[str] = []
    for path, own in groupby((hunk for hunk in hunks if hunk.line), key=lambda hunk: hunk.path):
        lines += [f"--- {path}", f"+++ {path}"]
        for hunk in own:
            lines.append(f"@@ line {hunk.line} @@" if hunk.line > 0 else "@@")
            lines += (f" {text}" for text in hunk.before if text.strip())
            lines += (f"-{text}" for text in hunk.removed)
            lines += (f"+{text}" for text in hunk.added)
            lines += (f" {text}" for text in hunk.after if text.strip())
    diff = "\n".join(lines)
    if len(diff) <= _MAX_DIFF_LENGTH:
        return diff
    return diff[: diff.rfind("\n", 0, _MAX_DIFF_LENGTH)] + TRUNCATION_MARK


def parse_diff(diff: str, files: Sequence[str]) -> list[Hunk]:
    """Return a stored diff's hunks, plus an empty hunk for each of `files` that it omits."""
    _, *sections = _HEADER.split(diff)
    hunks = []
    for path, body in zip(sections[::2], sections[1::2], strict=True):
        _, *pieces = re.split(r"(?m)^@@(?: line (\d+) @@)?$", body)
        for start, text in zip(pieces[::2], pieces[1::2], strict=True):
            lines = text.split("\n")[1:]
            before, removed, added, after = (
                tuple(line[1:] for line in among if line[:1] == sign)
                for sign, among in ((" ", lines[:1]), ("-", lines), ("+", lines), (" ", lines[1:]))
            )
            hunks.append(Hunk(path, "edit", removed, added, before, after, int(start or -1)))
    return [*hunks, *(Hunk(path, "edit") for path in files if path not in sections[::2])]


def changed_lines(diff: str) -> list[str]:
    """Return a diff's removed and added lines, each with its `-` or `+`."""
    return [line for line in _HEADER.sub("", diff).splitlines() if line.startswith(("+", "-"))]


def subtract_attempts(hunks: Iterable[Hunk], attempts: Sequence[Hunk]) -> list[Hunk]:
    """Return the hunks as they would be if the edits of earlier attempts had never been made."""
    kept = []
    for hunk in hunks:
        rest: Hunk | None = hunk
        for tried in reversed(attempts):
            if rest and rest.path == tried.path:
                rest = _rebased(rest, tried)
        kept += [rest] if rest else []
    return kept


def undoes(later: Sequence[Hunk], earlier: Sequence[Hunk]) -> bool:
    """Return whether the later edits revert all of the earlier ones."""

    def reverses(hunk: Hunk, tried: Hunk) -> bool:
        has_lines = bool(tried.added or tried.removed)
        is_reversed = {*tried.added} <= {*hunk.removed} and {*tried.removed} <= {*hunk.added}
        # A line that was added and then reworded was corrected, not taken back.
        is_reworded = not tried.removed and bool(hunk.added)
        return hunk.path == tried.path and has_lines and is_reversed and not is_reworded

    return bool(earlier) and all(any(reverses(hunk, tried) for hunk in later) for tried in earlier)


def touches(later: Sequence[Hunk], earlier: Sequence[Hunk]) -> bool:
    """Return whether later edits change a line that earlier ones wrote, or undo a deletion."""
    return any(_overlaps(hunk, tried) for hunk in later for tried in earlier)


def combine_edits(earlier: Sequence[Hunk], later: Sequence[Hunk]) -> list[Hunk]:
    """Return the net hunks of two successive sets of edits, without changes that were reverted."""
    kept, rest = [], list(later)
    for tried in earlier:
        overlap = next((hunk for hunk in rest if _overlaps(hunk, tried)), None)
        if overlap is None:
            kept.append(tried)
        elif set(overlap.removed) < set(tried.added):
            rest.remove(overlap)
            at = tried.added.index(overlap.removed[0]) if overlap.removed else 0
            added = (*tried.added[:at], *overlap.added, *tried.added[at + len(overlap.removed) :])
            kept.append(replace(tried, added=added))
    return [*kept, *subtract_attempts(rest, earlier)]


def widen_to_line(hunk: Hunk, earlier: Sequence[Hunk]) -> Hunk:
    """Extend a hunk that has only the replaced words to its line, if an earlier edit wrote that."""
    if len(hunk.removed) == len(hunk.added) == 1 and hunk.removed[0].strip():
        [old], [new] = hunk.removed, hunk.added
        same_file = (edit for edit in reversed(earlier) if edit.path == hunk.path)
        if line := next((text for edit in same_file for text in edit.added if old in text), None):
            return replace(hunk, removed=(line,), added=(line.replace(old, new, 1),))
    return hunk


def is_prose(hunk: Hunk) -> bool:
    """Return whether a hunk is in documentation, such as a README or a Markdown file."""
    return bool(_PROSE.search(hunk.path))


def relevant_edits(hunks: Sequence[Hunk], output: str, *, is_alone: bool) -> list[Hunk]:
    """Return the edits that may bear on a failure, with files named in its output first.

    New data files are assumed to be a run's results. Edits to prose count only if there are no
    other edits and `is_alone` is set, which means that no command was run either.
    """
    named = [hunk for hunk in hunks if hunk.path.rpartition("/")[2] in output]
    others = [hunk for hunk in hunks if hunk not in named and not _is_new_data(hunk)]
    code = [hunk for hunk in others if not is_prose(hunk)]
    return [*named, *code] or (others if is_alone else [])


def _overlaps(hunk: Hunk, tried: Hunk) -> bool:
    written = {text for text in tried.added if text.strip()}
    is_put_back = not tried.added and bool(set(tried.removed) & set(hunk.added))
    return hunk.path == tried.path and (is_put_back or not written.isdisjoint(hunk.removed))


def _is_new_data(hunk: Hunk) -> bool:
    is_data = bool(_DATA.search(hunk.path)) and not _PROJECT_CONFIG.search(hunk.path)
    return is_data and hunk.action == "create"


def _rebased(hunk: Hunk, tried: Hunk) -> Hunk | None:
    """Return a hunk without the effect of one earlier edit, or `None` if nothing remains."""
    if tried.action == "create" and hunk.action == "delete":
        return None
    lines, reverted = (tried.added, hunk.removed) if tried.added else (tried.removed, hunk.added)
    if not (lines and set(lines) <= set(reverted)):
        return hunk
    removed, added = list(hunk.removed), list(hunk.added)
    for text in tried.added:
        if text in removed:
            removed.remove(text)
    for text in tried.removed:
        if text in added:
            added.remove(text)
        else:
            removed.append(text)
    if not (removed or added):
        return None
    action = "create" if tried.action == "create" else hunk.action
    return replace(hunk, action=action, removed=tuple(removed), added=tuple(added))


def _common_prefix_length(left: Sequence[str], right: Sequence[str]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(left), len(right)))


def _capped(lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(line[:MAX_LINE_LENGTH] for line in lines[:_MAX_HUNK_LINES])


def _phrase(path: str, hunks: Sequence[Hunk]) -> str:
    """Describe the edits to one file, quoting them if they are small."""
    removed = [text.strip() for hunk in hunks for text in hunk.removed if text.strip()]
    added = [text.strip() for hunk in hunks for text in hunk.added if text.strip()]
    action, place = hunks[0].action, f"in {path}, " if path else ""
    if action == "chmod":
        return f"chmod {added[0]} {path}"
    if removed and removed == added:
        first = next(text for hunk in hunks for text in hunk.added if text.strip())
        if len(first) == MAX_LINE_LENGTH:  # The change may be in what was cut off.
            return f"edit {path}"
        return f"{place}change the white space, as in {first!r}"
    if action == "delete" or not 0 < len(removed) + len(added) <= MAX_QUOTED_LINES:
        return f"{action} {path}"
    old, new = (", ".join(f"`{text}`" for text in texts) for texts in (removed, added))
    if action == "create":
        return f"create {path} with {new}"
    if old and new:
        return f"{place}replace {old} with {new}"
    return f"{place}add {new}" if new else f"{place}remove {old}"
