"""Carry values through POML exactly.

POML collapses white space, which ruins a diff. Its `whiteSpace="pre"` is easily forgotten, and a
message's ends are trimmed all the same. So each fragile character travels as a private-use
character that no value has, and is changed back afterwards.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.text import replace_surrogates

_BLANKS = [
    *range(0x20),
    *range(0x7F, 0xA1),
    *range(0x2000, 0x200B),
    *(0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF),
]
_LOOSE_SPACE = re.compile(r"(?<![^ ]) | (?![^ ])")


class Shield:
    def __init__(self, *everything: Any) -> None:
        """`everything` has all the text that will pass through POML, the document's own too."""
        used: set[str] = set()
        _mapped(everything, used.update)
        private = map(chr, chain(range(0xE000, 0xF900), range(0xF0000, 0x10FFFE)))
        free: Iterator[str] = (one for one in private if one not in used)
        self._space = next(free, "")
        self._forth = dict(zip(_BLANKS, free, strict=False))
        if len(self._forth) < len(_BLANKS):
            raise InputError("The variables use up Unicode's private characters.")
        self._back = {ord(stand_in): chr(code) for code, stand_in in self._forth.items()}
        self._back[ord(self._space)] = " "

    def cover(self, value: Any) -> Any:
        return _mapped(value, self._cover)

    def uncover(self, value: Any) -> Any:
        return _mapped(value, lambda text: text.translate(self._back))

    def _cover(self, text: str) -> str:
        """A single space between words is safe, and is left for expressions to compare."""
        return _LOOSE_SPACE.sub(self._space, replace_surrogates(text).translate(self._forth))


def _mapped(value: Any, change: Callable[[str], Any]) -> Any:
    match value:
        case str():
            return change(value)
        case dict():
            return {_mapped(key, change): _mapped(one, change) for key, one in value.items()}
        case list() | tuple():
            return [_mapped(one, change) for one in value]
    return value
