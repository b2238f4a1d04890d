"""The texts to erase."""

import re
from collections.abc import Callable, Iterable, Iterator

from memory_pipeline.domain.codec import rewrite_texts
from memory_pipeline.domain.errors import InputError
from memory_pipeline.memory.purge.spelling import Content, Span, Spelling
from memory_pipeline.system.text import clean

MARK = "[PURGED]"
SHORTEST = 6
_GLUED = 200

_PLAIN_WORDS = re.compile(r"[a-zA-Z][a-z .-]{,31}")


def telling(texts: Iterable[str]) -> list[str]:
    """Those that are surely quotes where they occur again, unlike `restart` or `npm install`."""
    return [text for text in texts if not _PLAIN_WORDS.fullmatch(text)]


def strings_in(data: bytes) -> list[str]:
    """Return the texts within an event's data, or any other JSON."""
    found: list[str] = []

    def noted(field: str, text: str) -> str:
        found.append(text)
        return text

    rewrite_texts(data, noted)
    return found


class Secret:
    def __init__(self, texts: Iterable[str]) -> None:
        spellings = {text: Spelling(text) for text in map(str.strip, texts)}
        self._spellings = {text: one for text, one in spellings.items() if len(one) >= SHORTEST}
        self.texts = {*self._spellings}

    @classmethod
    def parse(cls, given: object) -> "Secret":
        """The whole text, and each of its lines on its own."""
        if not isinstance(given, str):
            raise InputError(f"The text to purge is a string, not {type(given).__name__}.")
        secret = cls([clean(given), *clean(given).split("\n")])
        if not secret.texts:
            raise InputError(
                f"The text to purge has fewer than {SHORTEST} characters, and would match too much."
            )
        if secret.is_in(MARK.encode()):
            raise InputError(f"{MARK} is what a purge leaves behind. Give the secret itself.")
        return secret

    def __or__(self, other: "Secret") -> "Secret":
        return Secret(self.texts | other.texts)

    def is_in(self, content: bytes) -> bool:
        return any(self._spans(content))

    def masked(self, content: bytes, mark: Callable[[bytes], str] = lambda _: MARK) -> bytes:
        """Finds that overlap get one mark, which may depend on what it replaces."""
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

    def masked_text(self, text: str) -> str:
        return self.masked(text.encode()).decode(errors="replace")

    def masked_pieces(self, pieces: list[str]) -> list[str]:
        """Mask each part of it that the cuts between a text's pieces have left in them."""
        encoded = [piece.encode() for piece in pieces]
        spans, start, masked = sorted(self._spans(b"\n".join(encoded)), reverse=True), 0, []
        for piece in encoded:
            end, rest = start + len(piece), piece
            for first, last in (span for span in spans if start < span[1] and span[0] < end):
                rest = rest[: max(first - start, 0)] + MARK.encode() + rest[last - start :]
            masked.append(rest.decode(errors="replace"))
            start = end + 1
        return masked

    def spellings_in(self, text: str) -> Iterator[str]:
        """Yield it as a text has it, with the letters and digits that it is glued to."""
        content = text.encode()
        for start, end in self._spans(content):
            before = re.split(rb"[^A-Za-z0-9]", content[max(start - _GLUED, 0) : start])[-1]
            after = re.split(rb"[^A-Za-z0-9]", content[end : end + _GLUED])[0]
            yield (before + content[start:end] + after).decode(errors="replace")

    def starred(self, content: bytes) -> bytes:
        """Masked, and no longer or shorter than before."""
        return self.masked(content, lambda found: "*" * len(found))

    def spread_over(self, pieces: list[str]) -> Iterator[int]:
        """Which of a text's pieces have a part of it. A cut between them counts as a wrap."""
        encoded = [piece.encode() for piece in pieces]
        for first, last in self._spans(b"\n".join(encoded)):
            start = 0
            for number, piece in enumerate(encoded):
                if start < last and first < start + len(piece):
                    yield number
                start += len(piece) + 1

    def _spans(self, content: bytes) -> Iterator[Span]:
        if self._spellings:
            prepared = Content.of(content)
            yield from (span for one in self._spellings.values() for span in one.spans(prepared))
