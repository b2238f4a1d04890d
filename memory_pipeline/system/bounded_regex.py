"""Users' regexes and globs, matched under a CPU time limit by the `regex` package."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from re import _parser  # type: ignore[attr-defined]
from typing import TYPE_CHECKING, Any

from memory_pipeline.domain.errors import InputError

if TYPE_CHECKING:  # Both libraries are slow to import, and a hook seldom needs them.
    from pathspec import GitIgnoreSpec

_SECONDS_PER_CHARACTER = 1e-6
_EXCLUSIVE_SECONDS = 0.005
_MAX_UNROLLED = 100_000
_GLOB_SECONDS = 2.0
_MAX_HARMLESS_STARS = 2
# An escape, a character set, or a brace that does not start a repeat count.
_TOKEN = r"\\N\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(?!\d*+,?\d*+\})"


class SlowPatternError(InputError):
    """A pattern has exceeded its time limit."""

    def __init__(self, written: str) -> None:
        super().__init__(
            f"The pattern {written!r:.200} takes too long. Avoid a repetition within a repetition, "
            "or beside one that takes the same characters."
        )


class BoundedPattern:
    """A regex that raises `SlowPatternError` once its searches use up a budget of CPU time."""

    def __init__(self, pattern: str, seconds: float, flags: int = 0, written: str = "") -> None:
        """`written` is the user's own spelling for error messages, such as the original glob."""
        self.pattern, self._flags, self._written = pattern, flags, written or pattern
        self._seconds = self._left = seconds

    def search(self, text: str) -> Any:
        return self._call("search", text)

    def sub(self, replacement: Callable[[re.Match[str]], str], text: str) -> str:
        return str(self._call("sub", text, replacement))

    def _call(self, method: str, text: str, *before: object) -> Any:
        if not (compiled := _compiled(self.pattern, self._flags)):
            raise SlowPatternError(self._written)
        # The budget is refilled in proportion to the text, so only a slow pattern exhausts it.
        self._left = min(self._left + len(text) * _SECONDS_PER_CHARACTER, self._seconds)
        start = time.thread_time()
        call, left = partial(getattr(compiled, method), *before, text), max(self._left, 0)
        try:
            # Releasing the GIL for every short line would slow a busy server.
            with suppress(TimeoutError):
                return call(timeout=min(left, _EXCLUSIVE_SECONDS), concurrent=False)
            return call(timeout=left, concurrent=True)
        except (TimeoutError, MemoryError):
            raise SlowPatternError(self._written) from None
        finally:
            self._left -= time.thread_time() - start


def ignore_spec(lines: Iterable[str]) -> "GitIgnoreSpec":
    """Compile `.gitignore` patterns. Matching with the result may raise `SlowPatternError`."""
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
    """Compile a pattern with `regex`, or return `None` if even that would take too long."""
    import regex  # A search by `re` cannot be interrupted, and blocks every other thread.

    if _unrolled_size(_parser.parse(pattern, flags)) > _MAX_UNROLLED:
        return None
    return regex.compile(re.sub(_TOKEN, _escape_for_regex, pattern, flags=re.S), int(flags))


def _escape_for_regex(token: re.Match[str]) -> str:
    """Escape what `regex` reads differently from `re`: `{e}`, and `[:alpha:]` within a set."""
    if token[0].startswith("["):
        return "[" + re.sub(r"(\\.)|\[", lambda part: part[1] or r"\[", token[0][1:], flags=re.S)
    return r"\{" if token[0] == "{" else token[0]


def _unrolled_size(node: Any) -> int:
    """Return a parsed pattern's size once `regex` has unrolled each minimum repeat count."""
    if not isinstance(node, _parser.SubPattern | list | tuple):
        return 0
    if isinstance(node, tuple) and len(node) == 2 and "REPEAT" in getattr(node[0], "name", ""):
        minimum, _, repeated = node[1]
        return int(max(minimum, 1) * _unrolled_size(repeated))
    return sum(map(_unrolled_size, node)) or 1
