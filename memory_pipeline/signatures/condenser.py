"""Reduction of a large output to what could explain a failure, in one pass and bounded memory."""

import codecs
from io import BytesIO
from typing import IO

from memory_pipeline.system.text import encoding_of

BLOCK = 1 << 20
_HEAD, _TAIL = 32_000, 160_000
_BEFORE, _AFTER = 1000, 1500
_WINDOWS_PER_MARKER = 12
_SEARCHES_PER_BLOCK = 1500
# The surer markers have quotas of their own, which a flood of the vaguer ones cannot use up.
_MARKERS = (
    *("error:", "error[", "error]", "exception:", "traceback (", "panic", "fatal", "--- fail"),
    *("error", "fail", "not found", "no such", "denied", "refused", "undefined", "cannot"),
)
_NO_DIGITS = str.maketrans("", "", "0123456789abcdef")


class Condenser:
    """A filter that keeps a stream's head, its tail, and the text around its first errors."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._kept: list[str] = []
        self._rest = ""
        self._owed = _HEAD
        """How much of the start of `_rest` belongs to the last window."""
        self._shapes: dict[str, set[str]] = {marker: set() for marker in _MARKERS}

    def feed_bytes(self, content: bytes) -> None:
        if self._decoder is None:
            encoding = encoding_of(content)
            errors = "surrogateescape" if encoding == "utf-8" else "replace"
            self._decoder = codecs.getincrementaldecoder(encoding)(errors)
        self.feed(self._decoder.decode(content))

    def feed(self, text: str) -> None:
        self._rest += text
        if len(self._rest) > BLOCK + _TAIL:
            self._sift()

    def text(self) -> str:
        if self._decoder:  # It holds back a last byte that could have begun a character.
            self._rest += self._decoder.decode(b"", final=True)
        if len(self._rest) > self._owed + _TAIL:
            self._sift()
        return "".join([*self._kept, self._rest])

    def _sift(self) -> None:
        text = self._rest
        end = _line_start(text, len(text) - _TAIL)
        done = 0
        for start, stop in sorted([(0, self._owed), *self._windows(text, end), (end, end)]):
            start = max(_line_start(text, start), done)
            if start > done:
                self._kept.append("\n\n")
            self._kept.append(text[start : min(stop, end)])
            done = max(done, stop, start)
        self._rest, self._owed = text[end:], max(done - end, 0)

    def _windows(self, text: str, end: int) -> list[tuple[int, int]]:
        # Only ASCII is folded, so that offsets stay the same.
        lowered = text.encode("ascii", "replace").lower().decode()
        windows = []
        for marker, shapes in self._shapes.items():
            at, searches = 0, _SEARCHES_PER_BLOCK
            while searches and len(shapes) < _WINDOWS_PER_MARKER:
                at = lowered.find(marker, at, end + len(marker))
                if at < 0:
                    break
                first = max(lowered.rfind("\n", max(at - 60, 0), at) + 1, at - 60)
                shape = lowered[first : at + 100].partition("\n")[0]
                if (key := shape.translate(_NO_DIGITS)) not in shapes:
                    shapes.add(key)
                    windows.append((max(at - _BEFORE, 0), _line_end(text, at + _AFTER)))
                at, searches = first + len(shape), searches - 1
        return windows


def condense(output: str | bytes | IO[bytes]) -> str:
    """Decode an output and return its head, its tail, and the text around its first errors."""
    condenser = Condenser()
    if isinstance(output, str):
        for start in range(0, len(output), BLOCK):
            condenser.feed(output[start : start + BLOCK])
    else:
        stream = BytesIO(output) if isinstance(output, bytes) else output
        while block := stream.read(BLOCK):
            condenser.feed_bytes(block)
    return condenser.text()


def _line_start(text: str, at: int) -> int:
    """Return the start of the line that contains an offset, or the offset if that is far."""
    found = text.rfind("\n", max(at - _BEFORE, 0), at)
    return found + 1 if found >= 0 else at


def _line_end(text: str, at: int) -> int:
    return max(text.find("\n", at, at + _AFTER), at)
