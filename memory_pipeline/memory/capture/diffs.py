"""The diff that a lesson keeps: write it from hunks, and read the hunks back."""

import re
from collections.abc import Sequence
from itertools import groupby

from memory_pipeline.domain.capture_events import Hunk

CUT = "\n..."
"""Ends a diff that was too long to keep."""

_LONGEST = 2400
# A line of SQL or Lua may start with `-- `, so its removal looks like half a header.
_HEADER = re.compile(r"^--- (.*)\n(?:\+\+\+ \1|\.\.\.\Z)$", re.M)


def as_diff(hunks: Sequence[Hunk]) -> str:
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
    return diff if len(diff) <= _LONGEST else diff[: diff.rfind("\n", 0, _LONGEST)] + CUT


def hunks_in(diff: str, files: Sequence[str]) -> list[Hunk]:
    """Return a diff's hunks, and one without lines for each other file that was edited."""
    _, *sections = _HEADER.split(diff)
    hunks = []
    for path, body in zip(sections[::2], sections[1::2], strict=True):
        _, *pieces = re.split(r"(?m)^@@(?: line (\d+) @@)?$", body)
        for start, text in zip(pieces[::2], pieces[1::2], strict=True):
            lines = text.split("\n")[1:]
            before, removed, added, after = (
                tuple(line[1:] for line in some if line[:1] == sign)
                for sign, some in ((" ", lines[:1]), ("-", lines), ("+", lines), (" ", lines[1:]))
            )
            hunks.append(Hunk(path, "edit", removed, added, before, after, int(start or -1)))
    return [*hunks, *(Hunk(path, "edit") for path in files if path not in sections[::2])]


def changed_lines(diff: str) -> list[str]:
    """Return the lines that were removed or added, each with its sign."""
    return [line for line in _HEADER.sub("", diff).splitlines() if line.startswith(("+", "-"))]
