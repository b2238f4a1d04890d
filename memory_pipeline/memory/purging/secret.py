"""The texts to erase, in every spelling that storage gives them."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from memory_pipeline.errors import InputError
from memory_pipeline.records.text import clean

MARK = "[PURGED]"
SHORTEST = 6

_ESCAPINGS = 3
"""A tool's JSON, within a reply, within an event."""
_TELLING = 12
"""So much of a text's start gives it away, where a summary has cut off the rest."""


class Secret:
    """Letter case does not count, since tags and file names lose it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = {text for text in map(str.strip, texts) if len(text) >= SHORTEST}
        spellings = {one.lower() for text in self.texts for one in _spellings(text)}
        starts = {text[:_TELLING].encode().lower() for text in self.texts if _is_token(text)}
        self._clues = spellings | starts
        whole = map(re.escape, sorted(spellings, key=len, reverse=True))
        cut = (re.escape(start) + rb"[!#-\[\]-~]*?(?=\.\.\.)" for start in starts)
        self._pattern = re.compile(b"|".join([*whole, *cut]) or b"(?!)", re.IGNORECASE)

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
        if any(one.lower() in MARK.lower() for one in secret.texts):
            raise InputError(f"{MARK} is what a purge leaves behind. Give the secret itself.")
        return secret

    def __or__(self, other: "Secret") -> "Secret":
        return Secret(self.texts | other.texts)

    def is_in(self, content: bytes) -> bool:
        lowered = content.lower()
        return any(clue in lowered for clue in self._clues) and bool(self._pattern.search(content))

    def masked(self, content: bytes) -> bytes:
        return self._pattern.sub(MARK.encode(), content) if self.is_in(content) else content

    def starred(self, content: bytes) -> bytes:
        """Masked, and no longer or shorter than before."""
        return self._pattern.sub(lambda found: b"*" * len(found[0]), content)

    def spread_over(self, pieces: list[str]) -> Iterator[int]:
        """Which of a text's pieces have a part of it. A cut between them may have taken a space."""
        squeezed = [_squeezed(piece) for piece in pieces]
        whole = "".join(squeezed)
        for text in map(_squeezed, self.texts):
            for found in re.finditer(re.escape(text), whole) if text in whole else ():
                end = 0
                for number, piece in enumerate(squeezed):
                    start, end = end, end + len(piece)
                    if start < found.end() and found.start() < end:
                        yield number


def _spellings(text: str) -> set[bytes]:
    forms = {text, text.lower(), text.upper(), text.replace("\n", "\r\n")}
    for _ in range(_ESCAPINGS):
        forms |= {
            json.dumps(one, ensure_ascii=only)[1:-1] for one in forms for only in (False, True)
        }
    forms |= {quote(text, safe=""), quote(text)}
    return {*map(str.encode, forms), text.encode("utf-16-le"), text.encode("utf-16-be")}


def _is_token(text: str) -> bool:
    return len(text) > _TELLING and text.isascii() and len(text.split()) == 1


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())
