"""Decide whether a wider or a narrower run of a command covers a failure of it."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from memory_pipeline.memory.capture.arguments import head_of, is_selector

# A runner may name its failed tests and their files on lines of their own.
_FAILED_TESTS = r"(?m)^\W*--- FAIL: .*", r"(?m)^\s*(?:FAILED|FAIL|ERROR):?[ \t]+\S.*"
_DIAGNOSTICS = r"(?m)^\W*(?:at )?[^\s:(]+\.\w+[:(]\d+.*"
_WITHOUT_VALUE = r"--(?:lf|ff|last-failed|lib|changed|onlyChanged)|-short|.*=.*"
_RERUNS = ("--lf", "--last-failed")
_EXCLUDES = r"--?(?:deselect|exclude|skip|ignore|short)|SKIP"


class _Scope(NamedTuple):
    head: tuple[str, ...]
    flags: frozenset[str]
    paths: frozenset[str]
    filters: frozenset[tuple[str, str]]


def covers(later: Sequence[str], failed: Sequence[str], evidence: str) -> bool:
    """Whether the pass of `later` shows that what `failed` printed has gone."""
    new, old = _scope(later), _scope(failed)
    if new.head != old.head or not old.flags <= new.flags:
        return False
    if _is_wider(new, old):
        return True
    filters = new.filters - old.filters
    if any(re.match(_EXCLUDES, flag) for flag, _ in filters):
        return False
    patterns = [value for flag, value in filters if flag not in _RERUNS]
    names = [name for pattern in patterns for name in re.split(r"\|| or ", pattern.strip("^$()"))]
    has_paths = not new.paths or _includes(new.paths, old.paths)
    return (has_paths or _take_in_every_failure(new.paths, evidence)) and (
        not patterns or _take_in_every_failure(names, evidence)
    )


def _scope(words: Sequence[str]) -> _Scope:
    head = head_of(words)
    flags, paths, filters = set(), set(), set()
    rest = iter(words[len(head) :])
    for word in rest:
        if is_selector(word):
            flag, _, value = word.partition("=")
            filters.add((flag, value if re.fullmatch(_WITHOUT_VALUE, word) else next(rest, "")))
        elif word.startswith("-"):
            flags.add(word)
        else:
            paths.add(word.removesuffix("...").strip("./"))
    return _Scope(head, frozenset(flags), frozenset(paths), frozenset(filters))


def _is_wider(new: _Scope, old: _Scope) -> bool:
    return new.filters <= old.filters and (not new.paths or _includes(new.paths, old.paths))


def _includes(folders: frozenset[str], paths: frozenset[str]) -> bool:
    def is_within(path: str) -> bool:
        return any(not top or re.match(rf"{re.escape(top)}(?:$|/|::)", path) for top in folders)

    return all(map(is_within, paths or [""]))


def _take_in_every_failure(targets: Collection[str], evidence: str) -> bool:
    listings = [lines for pattern in _FAILED_TESTS if (lines := re.findall(pattern, evidence))]
    return any(
        lines and all(any(target and target in line for target in targets) for line in lines)
        for lines in listings or [re.findall(_DIAGNOSTICS, evidence)]
    )
