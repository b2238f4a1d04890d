"""Which of a board's tasks wait for which, from what follows a word like "after"."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Set

from memory_pipeline.domain.errors import InputError

WORD = re.compile(r"\w+(?:[.-]\w+)*", re.ASCII)

_TOKEN = re.compile(rf"{WORD.pattern}|\.\.|[^ \t\u00a0]", re.ASCII)
_THROUGH = ("-", "\u2013", "\u2014", "..", "to", "through")
_LONGEST_ID, _MOST_WAITS = 64, 200_000


def awaited(waits: Mapping[str, str], open_: Set[str], origin: str) -> dict[str, set[str]]:
    """For each open task. Prose may follow "after", so only what looks like an id must be one."""
    ids = list(waits)
    places = {id.lower(): at for at, id in enumerate(ids)}
    forms = {_form(id) for id in places if not id[0].isdigit()}
    after, count = {id: set[str]() for id in ids if id in open_}, 0
    for id, others in after.items():
        words = list(_words(waits[id].lower(), places))
        for word in words:
            if word not in places and _form(word) in forms:
                raise InputError(
                    f"{origin}: {id} waits for {word.upper()}, which is not on the board."
                )
        for first, last in _ranges(words, places):
            if (count := count + last - first + 1) > _MOST_WAITS:
                raise InputError(f"{origin} has over {_MOST_WAITS:,} dependencies.")
            others.update(ids[first : last + 1])
        others.discard(id)
    return after


def with_followers(tasks: Set[str], after: Mapping[str, Set[str]]) -> set[str]:
    """The tasks, and all that wait for one of them, however indirectly."""
    followers = defaultdict[str, list[str]](list)
    for id, others in after.items():
        for other in others:
            followers[other].append(id)
    found = list(tasks)
    for id in found:
        found += followers.pop(id, ())
    return set(found)


def _words(text: str, ids: Container[str]) -> Iterator[str]:
    """`t1-t3` is a range, and `auth-7` an id."""
    for word in _TOKEN.findall(text):
        dashes = (at for at, letter in enumerate(word[: _LONGEST_ID + 1]) if letter == "-")
        at = next((at for at in dashes if word[:at] in ids and word[at + 1 :] in ids), 0)
        yield from (word[:at], "-", word[at + 1 :]) if at and word not in ids else (word,)


def _ranges(words: list[str], places: Mapping[str, int]) -> Iterator[list[int]]:
    """From first to last place on the board. An id by itself is a range of one."""
    for word, link, end in zip(words, [*words[1:], ""], [*words[2:], "", ""], strict=False):
        if word in places:
            last = end if link in _THROUGH and end in places else word
            yield sorted([places[word], places[last]])


def _form(word: str) -> str:
    return re.sub(r"\d+", "0", word)
