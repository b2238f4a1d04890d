"""Patterns that users write, with a limit on the time that they can take.

A search by `re` cannot be ended, and stops every other thread meanwhile. One by `regex` can, and
does not.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from re import _parser  # type: ignore[attr-defined]
from typing import TYPE_CHECKING, Any

from memory_pipeline.domain.errors import InputError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_SECONDS_A_CHARACTER = 1e-6
_EXCLUSIVE_SECONDS = 0.005
_MAX_UNROLLED = 100_000
_GLOB_SECONDS = 2.0
_MAX_HARMLESS_STARS = 2
# An escape, a set, or a brace that is no count.
_TOKEN = r"\\N\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(?!\d*+,?\d*+\})"


class SlowPatternError(InputError):
    """A pattern has used up its time."""

    def __init__(self, written: str) -> None:
        super().__init__(
            f"The pattern {written!r:.200} takes too long. Avoid a repetition within a repetition, "
            "or beside one that takes the same characters."
        )


class BoundedPattern:
    """A Python regular expression that has so many seconds of the processor.

    It earns time back by the text that it reads, so only a slow pattern runs out.
    """

    def __init__(self, pattern: str, seconds: float, flags: int = 0, written: str = "") -> None:
        """`written` is what the user wrote, if the pattern was made from that."""
        self.pattern, self._flags, self._written = pattern, flags, written or pattern
        self._seconds = self._left = seconds

    def search(self, text: str) -> Any:
        return self._call("search", text)

    def sub(self, replacement: Callable[[re.Match[str]], str], text: str) -> str:
        return str(self._call("sub", text, replacement))

    def _call(self, method: str, text: str, *before: object) -> Any:
        if not (compiled := _compiled(self.pattern, self._flags)):
            raise SlowPatternError(self._written)
        self._left = min(self._left + len(text) * _SECONDS_A_CHARACTER, self._seconds)
        start = time.thread_time()
        call, left = partial(getattr(compiled, method), *before, text), max(self._left, 0)
        try:
            # To give up the interpreter's lock for every short line would slow a busy server.
            with suppress(TimeoutError):
                return call(timeout=min(left, _EXCLUSIVE_SECONDS), concurrent=False)
            return call(timeout=left, concurrent=True)
        except (TimeoutError, MemoryError):
            raise SlowPatternError(self._written) from None
        finally:
            self._left -= time.thread_time() - start


def ignore_spec(lines: Iterable[str]) -> GitIgnoreSpec:
    """Return the matcher of patterns as in `.gitignore`. It may raise `SlowPatternError`."""
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines(lines, backend="simple")
    for glob in spec.patterns:
        written = str(glob.pattern)
        if glob.regex and len(re.findall(r"\*+", written)) > _MAX_HARMLESS_STARS:
            bounded: Any = BoundedPattern(glob.regex.pattern, _GLOB_SECONDS, written=written)
            glob.regex = bounded
    return spec


@lru_cache(maxsize=512)
def _compiled(pattern: str, flags: int) -> Any:
    """Return `None` for a pattern that would take too long even to compile."""
    import regex

    if _unrolled_size(_parser.parse(pattern, flags)) > _MAX_UNROLLED:
        return None
    return regex.compile(re.sub(_TOKEN, _as_re_reads_it, pattern, flags=re.S), int(flags))


def _as_re_reads_it(token: re.Match[str]) -> str:
    """`regex` would take `{e}` for fuzzy matching, and `[:alpha:]` within a set for a class."""
    if token[0].startswith("["):
        return "[" + re.sub(r"(\\.)|\[", lambda part: part[1] or r"\[", token[0][1:], flags=re.S)
    return r"\{" if token[0] == "{" else token[0]


def _unrolled_size(node: Any) -> int:
    """Return the size of a parsed pattern in `regex`, which writes out each least count."""
    if not isinstance(node, _parser.SubPattern | list | tuple):
        return 0
    if isinstance(node, tuple) and len(node) == 2 and "REPEAT" in getattr(node[0], "name", ""):
        least, _, repeated = node[1]
        return int(max(least, 1) * _unrolled_size(repeated))
    return sum(map(_unrolled_size, node)) or 1
