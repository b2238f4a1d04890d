"""Notice that a fix goes back to an older version, so that its wording can say so."""

import re
from collections.abc import Sequence

from memory_pipeline.domain.capture_events import Hunk

_VERSION = r"\d+(?:\.\d+)*"
_PIN = rf"(?:install|add|get|i|use)\b.*?([\w./-]+)['\"]? ?(<=?|==|~=|@[v^~]?|=)({_VERSION})"


def downgrade_remark(commands: Sequence[str], edits: Sequence[Hunk], evidence: str) -> str:
    """Return the words to put after a fix, or an empty string."""
    pins = [pin for command in commands for pin in re.findall(_PIN, command)]
    is_lower = any(
        operator.startswith("<") or _numbers(version) < _newest(name, evidence, version)
        for name, operator, version in pins
    )
    if is_lower or any(map(_lowers_a_version, edits)):
        return " (this is a downgrade)"
    return " (this pins a version, and may be a downgrade)" if pins else ""


def _newest(name: str, evidence: str, like: str) -> tuple[int, ...]:
    """Return the highest version that an error gives for a package, to as many places as `like`."""
    found = re.findall(rf"(?i)\b{re.escape(name)}\W{{1,3}}v?({_VERSION})", evidence)
    return max(map(_numbers, found), default=())[: len(_numbers(like))]


def _lowers_a_version(hunk: Hunk) -> bool:
    for old, new in zip(hunk.removed, hunk.added, strict=False):
        before, after = (re.search(rf"[=@\"^~>v :]({_VERSION})", line) for line in (old, new))
        is_capped = re.search(r"\w ?<=? ?\d", new) and "<" not in old
        if is_capped or (before and after and _numbers(after[1]) < _numbers(before[1])):
            return True
    return False


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part[:9]) for part in version.split("."))
