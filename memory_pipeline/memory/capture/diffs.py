"""The diff that a lesson keeps. A hook reads it, so this imports only the standard library."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memory_pipeline.records.captures import Hunk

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
    return diff if len(diff) <= _LONGEST else diff[: diff.rfind("\n", 0, _LONGEST)] + "\n..."


def changed_lines(diff: str) -> list[str]:
    """Those that were removed or added, each with its sign."""
    return [line for line in _HEADER.sub("", diff).splitlines() if line.startswith(("+", "-"))]
