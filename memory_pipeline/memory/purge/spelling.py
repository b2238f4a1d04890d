"""Find one text, however storage has spelled it: escaped, wrapped, coloured or cut short."""

import html
import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, takewhile
from operator import eq
from typing import NamedTuple
from unicodedata import normalize

Span = tuple[int, int]

_TELLING = 12
"""So much of a token's start gives it away, where a summary has cut off the rest."""

_UNIT = re.compile(r"(?P<blank>(?:\s|\\+[rnt])+)|(?P<backslashes>\\+)|.", re.IGNORECASE)

# These match lower-case bytes. No repetition gives back what it took, so a miss is quick.
_ESCAPES = rb"\\{0,16}+"
_BACKSLASHES = rb"(?:\\\0?|%5c)++"
_COLOUR = rb"(?:\x1b|\\{1,16}+u001b)\[[0-9;]*+[mk]"
_BLANK = rb"(?:[\s\0]|\xc2\xa0|(?:\\\0?|%5c){1,16}+[rnt]|%20|%0[9ad]|" + _COLOUR + b")"
_WRAP = rb"[ \t]*+(?:[\r\n]|\\{1,16}+[rn])" + _BLANK + b"*+"
_BETWEEN = rb"(?>\0|" + _COLOUR + b"|" + _WRAP + b"){0,8}?"
_HASH = re.compile(rb"[0-9a-f]{16}")
_FILLER = re.compile(rb"\\[rnt]|\x1b\[[0-9;]*[mk]|\\u001b\[[0-9;]*[mk]")


class Content(NamedTuple):
    """Bytes to search, prepared once for any number of texts."""

    lowered: bytes
    squeezed: bytes
    """Without what may stand between two letters of a word."""

    @classmethod
    def of(cls, content: bytes) -> "Content":
        lowered = content.lower()
        return cls(lowered, _FILLER.sub(b"", lowered).translate(None, b" \t\r\n\\\0"))


class Spelling:
    """Letter case does not count, since tags and file names lose it."""

    def __init__(self, text: str) -> None:
        text = normalize("NFC", text)
        self._plain = text.encode().lower()
        self._is_token = len(text.split()) == 1
        self._units = list(_UNIT.finditer(text))
        words = re.findall(rb"[a-z0-9]+", re.sub(rb"\\[rnt]", b" ", self._plain))
        self._words = sorted({*words}, key=len, reverse=True)

    def __len__(self) -> int:
        """In characters. A run of blanks or of backslashes is one, since it matches any other."""
        return len(self._units)

    def spans(self, content: Content) -> Iterator[Span]:
        if all(word in content.squeezed or word in content.lowered for word in self._words):
            finds = self._pattern.finditer(content.lowered)
            yield from (found.span() for found in finds if not _is_chance(found))
        if self._is_token:
            yield from self._cut_short(content.lowered)

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        """Slow to make, and seldom needed."""
        parts = groupby(self._units, lambda unit: bool(unit["blank"]))
        pattern = b"".join(_BETWEEN.join(map(_forms, units)) for _, units in parts)
        return re.compile(pattern.removeprefix(_ESCAPES) if self._plain[:1].isalnum() else pattern)

    def _cut_short(self, lowered: bytes) -> Iterator[Span]:
        """Not after a separator: `https://host/hooks/...` is a placeholder, and tells nothing."""
        start = -1
        while (start := lowered.find(self._plain[:_TELLING], start + 1)) >= 0:
            agreeing = map(eq, self._plain, memoryview(lowered)[start:])
            kept = self._plain[: sum(takewhile(bool, agreeing))].rstrip(b".")
            if lowered.startswith(b"...", start + len(kept)) and kept[-1:].isalnum():
                yield start, start + len(kept)


def _is_chance(found: re.Match[bytes]) -> bool:
    """Among a home's many hashes, one is likely to have any six digits."""
    start, end = found.span()
    return end - start < 8 and bool(_HASH.search(found.string, max(end - 16, 0), start + 16))


def _forms(unit: re.Match[str]) -> bytes:
    if unit["blank"]:
        return rb"(?:\+?" + _BLANK + rb"++|\+)"
    if unit["backslashes"]:
        return _BACKSLASHES
    if unit[0].isascii() and unit[0].isalnum():
        return _ESCAPES + unit[0].lower().encode()
    cases = {unit[0], unit[0].lower(), unit[0].upper()}
    chars = cases | {normalize("NFD", one) for one in cases}
    forms = sorted({form.lower() for one in chars for form in _escapings(one)}, key=len)
    patterns = (_ESCAPES.join(map(re.escape, one.lstrip(b"\\").split(b"\\"))) for one in forms)
    return _ESCAPES + b"(?:" + b"|".join(reversed([*patterns])) + b")"


def _escapings(char: str) -> Iterator[bytes]:
    """As it is, and as JSON, a URL, HTML, a shell and UTF-16 write it."""
    yield from (one.encode() for one in (char, json.dumps(char)[1:-1], html.escape(char)))
    yield "".join(f"\\u{ord(one):04x}" for one in char).encode()
    yield b"".join(b"%%%02x" % byte for byte in char.encode())
    if char == "'":
        yield from (rb"'\''", rb"""'\"'\"'""", b"&#39;")
    if not char.isascii():
        yield from (char.encode("utf-16-le"), char.encode("utf-16-be"))
