"""Finding and masking a secret in stored bytes, even if escaped, wrapped, coloured or truncated."""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import groupby, takewhile
from operator import eq
from unicodedata import normalize

from memory_pipeline.domain.codec import rewrite_texts
from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.text import clean

Span = tuple[int, int]
_MIN_PREFIX = 12
"""A truncated token is masked if at least this many of its first bytes remain."""

_UNIT = re.compile(r"(?P<blank>(?:\s|\\+[rnt])+)|(?P<backslashes>\\+)|.", re.IGNORECASE)

# These match lower-case bytes. Their quantifiers are possessive, so a miss cannot backtrack.
_ESCAPES = rb"\\{0,16}+"
_BACKSLASHES = rb"(?:\\\0?|%5c)++"
_COLOUR = rb"(?:\x1b|\\{1,16}+u001b)\[[0-9;]*+[mk]"
_BLANK = rb"(?:[\s\0]|\xc2\xa0|(?:\\\0?|%5c){1,16}+[rnt]|%20|%0[9ad]|" + _COLOUR + b")"
_WRAP = rb"[ \t]*+(?:[\r\n]|\\{1,16}+[rn])" + _BLANK + b"*+"
_BETWEEN = rb"(?>\0|" + _COLOUR + b"|" + _WRAP + b"){0,8}?"
_HASH = re.compile(rb"[0-9a-f]{16}")
_FILLER = re.compile(rb"\\[rnt]|\x1b\[[0-9;]*[mk]|\\u001b\[[0-9;]*[mk]")
PURGE_MARK = "[PURGED]"
MIN_SECRET_LENGTH = 6
_MAX_ADJACENT = 200
_PLAIN_WORDS = re.compile(r"[a-zA-Z][a-z .-]{,31}")


class Secret:
    """A set of texts to erase. Texts shorter than `MIN_SECRET_LENGTH` are ignored."""

    def __init__(self, texts: Iterable[str]) -> None:
        matchers = {text: TextMatcher(text) for text in map(str.strip, texts)}
        self._matchers = {
            text: matcher for text, matcher in matchers.items() if len(matcher) >= MIN_SECRET_LENGTH
        }
        self.texts = {*self._matchers}

    @classmethod
    def parse(cls, text: object) -> "Secret":
        """Validate a user's text, and return a secret that matches it or any of its lines."""
        if not isinstance(text, str):
            raise InputError(f"The text to purge is a string, not {type(text).__name__}.")
        secret = cls([clean(text), *clean(text).split("\n")])
        if not secret.texts:
            raise InputError(
                f"The text to purge has fewer than {MIN_SECRET_LENGTH} characters, "
                "and would match too much."
            )
        if secret.is_in(PURGE_MARK.encode()):
            raise InputError(f"{PURGE_MARK} is what a purge leaves behind. Give the secret itself.")
        return secret

    def __or__(self, other: "Secret") -> "Secret":
        return Secret(self.texts | other.texts)

    def is_in(self, content: bytes) -> bool:
        return any(self._spans(content))

    def masked(self, content: bytes, mark: Callable[[bytes], str] = lambda _: PURGE_MARK) -> bytes:
        """Replace each match with `mark(match)`. Overlapping matches count as one."""
        spans: list[Span] = []
        for start, end in sorted(self._spans(content)):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        pieces, done = [], 0
        for start, end in spans:
            pieces += [content[done:start], mark(content[start:end]).encode()]
            done = end
        return b"".join([*pieces, content[done:]])

    def masked_text(self, text: str, mark: Callable[[bytes], str] = lambda _: PURGE_MARK) -> str:
        return self.masked(text.encode(), mark).decode(errors="replace")

    def masked_pieces(self, pieces: list[str]) -> list[str]:
        """Mask the secret in consecutive chunks of a text, even where it spans two of them."""
        encoded = [piece.encode() for piece in pieces]
        spans, start, masked = sorted(self._spans(b"\n".join(encoded)), reverse=True), 0, []
        for piece in encoded:
            end, rest = start + len(piece), piece
            for first, last in (span for span in spans if start < span[1] and span[0] < end):
                rest = rest[: max(first - start, 0)] + PURGE_MARK.encode() + rest[last - start :]
            masked.append(rest.decode(errors="replace"))
            start = end + 1
        return masked

    def spellings_in(self, text: str) -> Iterator[str]:
        """Yield each match in a text, extended over the letters and digits that touch it."""
        content = text.encode()
        for start, end in self._spans(content):
            before = re.split(rb"[^A-Za-z0-9]", content[max(start - _MAX_ADJACENT, 0) : start])[-1]
            after = re.split(rb"[^A-Za-z0-9]", content[end : end + _MAX_ADJACENT])[0]
            yield (before + content[start:end] + after).decode(errors="replace")

    def starred(self, content: bytes) -> bytes:
        """Replace each match with as many asterisks, so that the content keeps its length."""
        return self.masked(content, lambda found: "*" * len(found))

    def spread_over(self, pieces: list[str]) -> Iterator[int]:
        """Yield the index of each of a text's consecutive chunks that holds part of a match."""
        encoded = [piece.encode() for piece in pieces]
        for first, last in self._spans(b"\n".join(encoded)):  # A boundary counts as a line wrap.
            start = 0
            for number, piece in enumerate(encoded):
                if start < last and first < start + len(piece):
                    yield number
                start += len(piece) + 1

    def _spans(self, content: bytes) -> Iterator[Span]:
        if self._matchers:
            lowered = content.lower()
            # Drop the blanks, escapes and colour codes that may interrupt a word.
            squeezed = _FILLER.sub(b"", lowered).translate(None, b" \t\r\n\\\0")
            for matcher in self._matchers.values():
                yield from matcher.spans(lowered, squeezed)


def distinctive_texts(texts: Iterable[str]) -> list[str]:
    """Return the texts other than short phrases of plain words, such as `npm install`."""
    return [text for text in texts if not _PLAIN_WORDS.fullmatch(text)]


def strings_in(data: bytes) -> list[str]:
    """Return every string in a JSON document."""
    found: list[str] = []

    def noted(field: str, text: str) -> str:
        found.append(text)
        return text

    rewrite_texts(data, noted)
    return found


class TextMatcher:
    """A case-insensitive matcher for one text, even if escaped, wrapped, coloured or truncated."""

    def __init__(self, text: str) -> None:
        text = normalize("NFC", text)
        self._plain = text.encode().lower()  # Tags and file names do not keep letter case.
        self._is_token = len(text.split()) == 1
        self._units = list(_UNIT.finditer(text))
        words = re.findall(rb"[a-z0-9]+", re.sub(rb"\\[rnt]", b" ", self._plain))
        self._words = sorted({*words}, key=len, reverse=True)

    def __len__(self) -> int:
        """Return the length in characters, counting a run of blanks or backslashes as one."""
        return len(self._units)

    def spans(self, lowered: bytes, squeezed: bytes) -> Iterator[Span]:
        """Yield the matches in lower-case content. `squeezed` rules out most content quickly."""
        if all(word in squeezed or word in lowered for word in self._words):
            finds = self._pattern.finditer(lowered)
            yield from (found.span() for found in finds if not _is_within_hash(found))
        if self._is_token:
            yield from self._truncated(lowered)

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        """The text's regular expression, built lazily: it is slow to compile and rarely used."""
        parts = groupby(self._units, lambda unit: bool(unit["blank"]))
        pattern = b"".join(_BETWEEN.join(map(_forms, units)) for _, units in parts)
        return re.compile(pattern.removeprefix(_ESCAPES) if self._plain[:1].isalnum() else pattern)

    def _truncated(self, lowered: bytes) -> Iterator[Span]:
        """Yield the places where a start of the text is followed by `...`."""
        start = -1
        while (start := lowered.find(self._plain[:_MIN_PREFIX], start + 1)) >= 0:
            agreeing = map(eq, self._plain, memoryview(lowered)[start:])
            kept = self._plain[: sum(takewhile(bool, agreeing))].rstrip(b".")
            # Skip a start that ends in a separator: `https://host/hooks/...` is only a placeholder.
            if lowered.startswith(b"...", start + len(kept)) and kept[-1:].isalnum():
                yield start, start + len(kept)


def _is_within_hash(found: re.Match[bytes]) -> bool:
    """Return whether a short match lies within a hex hash, where it is likely a coincidence."""
    start, end = found.span()
    return end - start < 8 and bool(_HASH.search(found.string, max(end - 16, 0), start + 16))


def _forms(unit: re.Match[str]) -> bytes:
    """Return the pattern for one character, or one run of blanks or backslashes."""
    if unit["blank"]:
        return rb"(?:\+?" + _BLANK + rb"++|\+)"
    if unit["backslashes"]:
        return _BACKSLASHES
    if unit[0].isascii() and unit[0].isalnum():
        return _ESCAPES + unit[0].lower().encode()
    cases = {unit[0], unit[0].lower(), unit[0].upper()}
    chars = cases | {normalize("NFD", variant) for variant in cases}
    forms = sorted({form.lower() for variant in chars for form in _escapings(variant)}, key=len)
    patterns = [_ESCAPES.join(map(re.escape, form.lstrip(b"\\").split(b"\\"))) for form in forms]
    return _ESCAPES + b"(?:" + b"|".join(reversed(patterns)) + b")"


def _escapings(char: str) -> Iterator[bytes]:
    """Yield a character as written plainly, and in JSON, URLs, HTML, shell quotes and UTF-16."""
    yield from (form.encode() for form in (char, json.dumps(char)[1:-1], html.escape(char)))
    yield "".join(f"\\u{ord(form):04x}" for form in char).encode()
    yield b"".join(b"%%%02x" % byte for byte in char.encode())
    if char == "'":
        yield from (rb"'\''", rb"""'\"'\"'""", b"&#39;")
    if not char.isascii():
        yield from (char.encode("utf-16-le"), char.encode("utf-16-be"))
