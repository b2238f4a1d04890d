"""Detection of secrets in a text, by the built-in rules or by the Kingfisher scanner."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from memory_pipeline.redaction.rules import (
    BARE_CHARACTER,
    FORMS,
    PUBLIC_LABEL,
    PUBLIC_PREFIX,
    RULES,
    VICINITIES,
    SecretRule,
    Vicinity,
)
from memory_pipeline.redaction.secret_names import SecretName, find_secret_names
from memory_pipeline.redaction.secret_values import (
    JUDGED_LENGTH,
    SecretRank,
    is_placeholder,
    rank_value,
)

Span = tuple[int, int]

_KEYED_RULES = [(rule.keywords.split("|"), rule) for rule in RULES]
_LOOK_BACK = 40
_BRACKETS = {")": "(", "]": "[", "}": "{", ">": "<"}

_MAX_ROW = 1000
_CELLS = {
    r"\|": r"[^|]+",
    "\u2502": r"[^\u2502]+",
    "\t": r"[^\t]+",
    "  ": r"\S+(?: \S+)*",
    r"^(?!.*, )(?=.*,).*[^,]$": r"[^,]+",
}
"""The pattern of one cell, by the header's separator. A comma and a space mean code, not CSV."""
_HEADING = r"[A-Za-z_][\w .()/-]{0,40}"
_PADDING = " \t\r\"'`*"


def secret_spans(text: str) -> Iterator[Span]:
    """Yield the start and end of each secret that the built-in rules find in a text."""
    # The rules read only the start of a long value, so its span is extended here, in linear time.
    reach = 0
    for start, end in sorted(_candidates(text)):
        if end - start == JUDGED_LENGTH and end > reach:
            rest = re.compile(f"{BARE_CHARACTER}*+").match(text, end)
            end = reach = rest.end() if rest else end
        yield start, end


def scanned_spans(text: str) -> Iterator[Span]:
    """Yield the start and end of each API key or token that the Kingfisher scanner finds."""
    content = text.encode()
    findings = [finding for finding in _scanner().scan(content) if finding.visible]
    offset = characters = 0
    for finding in sorted(findings, key=lambda finding: finding.location["start_offset"]):
        start, end = finding.location["start_offset"], finding.location["end_offset"]
        characters += _length(content[offset:start])
        offset = start
        if not is_placeholder(finding.secret):
            yield characters, characters + _length(content[start:end])


def compile_rules() -> None:
    """Compile the Kingfisher scanner's rules into its disk cache: ten seconds the first time."""
    _scanner()


def _candidates(text: str) -> Iterator[Span]:
    # Some letters get longer in lower case, which would shift every later offset.
    lowered = text.encode("ascii", "replace").lower().decode()
    for keywords, rule in _KEYED_RULES:
        if any(map(lowered.__contains__, keywords)):
            yield from _by_rule(rule, text)
    names = list(find_secret_names(text, lowered))
    yield from _by_name(text, names)
    yield from _column_spans(text, names)
    yield from _nearby(text, lowered, names)


def _by_rule(rule: SecretRule, text: str) -> Iterator[Span]:
    for match in re.finditer(rule.pattern, text):
        inner = re.compile(rule.each).finditer(text, *match.span("block")) if rule.each else [match]
        yield from filter(None, (_span_if_secret(found, rule.min_rank, False) for found in inner))


def _by_name(text: str, names: list[SecretName]) -> Iterator[Span]:
    forms = [(form, re.compile(form.pattern)) for form in FORMS] if names else []
    taken = 0, 0
    for name in names:
        if taken[0] <= name.start < taken[1]:
            continue
        for form, pattern in forms:
            match = pattern.match(text, name.end)
            if not match or (form.before and not _follows(form.before, text, name)):
                continue
            is_weak = name.min_rank >= SecretRank.HASH
            needed = max(name.min_rank, form.min_rank_if_ambiguous if is_weak else form.min_rank)
            if span := _span_if_secret(match, needed, name.min_rank < SecretRank.RANDOM):
                yield (taken := span)
                break


def _follows(pattern: str, text: str, name: SecretName) -> bool:
    """Return whether a pattern matches right before a name. It may look one character ahead."""
    before = text[max(name.start - _LOOK_BACK, 0) : name.start + 1]
    return re.search(rf"(?:{pattern})(?s:.)\Z", before) is not None


def _span_if_secret(match: re.Match[str], min_rank: SecretRank, is_named: bool) -> Span | None:
    """Return the span of a match's `secret` group if it looks like a secret, or else `None`."""
    text, (start, end) = match.string, match.span("secret")
    if min_rank == SecretRank.HARMLESS:
        return None if is_placeholder(match["secret"]) else (start, end)
    if not match.groupdict().get("quote") and end - start != JUDGED_LENGTH:
        end = start + len(_without_punctuation(text[start:end]))
    if rank_value(text[start:end]) < min_rank:
        return None
    is_in_doubt = min_rank >= SecretRank.PASSWORD and not is_named
    return None if is_in_doubt and _is_public(text, start) else (start, end)


def _without_punctuation(value: str) -> str:
    """Strip sentence punctuation and unmatched closing brackets from the end of a value."""
    for _ in range(4):
        last = value[-1:]
        is_unopened = last in _BRACKETS and value.count(last) > value.count(_BRACKETS[last])
        if is_unopened or (last in (",", ";", ".", ":") and not value.endswith("...")):
            value = value[:-1]
    return value


def _is_public(text: str, start: int) -> bool:
    label = re.compile(PUBLIC_LABEL).search(text, max(start - _LOOK_BACK, 0), start)
    return bool(label or re.compile(PUBLIC_PREFIX).match(text, start))


def _nearby(text: str, lowered: str, names: list[SecretName]) -> Iterator[Span]:
    """Yield the spans of secret-looking words near a name such as `password`, or a cue word."""
    for vicinity in VICINITIES:
        if vicinity.cue:
            cues = [cue.span() for cue in re.finditer(vicinity.cue, lowered)]
        else:
            strong = (name for name in names if name.min_rank <= vicinity.weakest_name)
            cues = [(name.start, name.end) for name in strong]
        done = 0
        for start, end in cues:
            if reach := re.compile(vicinity.reach).match(text, end):
                margin = max(start - vicinity.before, 0)
                first = max(text.rfind("\n", margin, start), margin) if vicinity.before else end
                yield from _words_within(text, max(first, done), reach.end(), vicinity)
                done = max(done, reach.end())


def _words_within(text: str, start: int, end: int, vicinity: Vicinity) -> Iterator[Span]:
    """Yield the secrets that start within a range of a text. The last may extend beyond it."""
    pattern = re.compile(vicinity.word)
    for found in pattern.finditer(text, start, end + _LOOK_BACK) if start < end else ():
        word = pattern.match(text, found.start())
        if word and word.start() < end:
            value = _without_punctuation(word["secret"])
            if rank_value(value) in vicinity.ranks and not _is_public(text, word.start("secret")):
                yield word.start("secret"), word.start("secret") + len(value)


def _column_spans(text: str, names: Iterable[SecretName]) -> Iterator[Span]:
    """Yield the secrets in printed tables: the cells of a column with a secret's name."""
    # A table runs from its header line to the next blank line.
    ends: dict[int, int] = {}
    for name in names:
        start = text.rfind("\n", max(name.start - _MAX_ROW, 0), name.start) + 1
        end = text.find("\n", name.end, start + _MAX_ROW)
        if end < 0 or not (pattern := _cell_pattern(text[start:end])):
            continue
        headings = _cells(text, pattern, start, end)
        own = [number for number, (_, last) in enumerate(headings) if last == name.end]
        is_header = all(re.fullmatch(_HEADING, text[first:last]) for first, last in headings)
        # Each column is read once, however many of its cells look like a heading.
        if not (own and is_header) or ends.get(own[0], 0) > end:
            continue
        min_rank, indent = max(name.min_rank, SecretRank.ODD), headings[own[0]][0] - start
        for row in re.compile(r"\n(.*)").finditer(text, end):
            if not row[1].strip():
                break
            ends[own[0]] = row.end()
            cells = _cells(text, pattern, row.start(1), min(row.end(), row.start() + _MAX_ROW))
            aligned = [cell for cell in cells if cell[0] - row.start(1) == indent]
            for first, last in [cells[own[0]]] if len(cells) == len(headings) else aligned:
                if rank_value(text[first:last]) >= min_rank:
                    yield first, last


def _cell_pattern(line: str) -> str | None:
    header = line.strip()
    return next((cell for sign, cell in _CELLS.items() if re.search(sign, header)), None)


def _cells(text: str, pattern: str, start: int, end: int) -> list[Span]:
    """Return the spans of a row's cells, without padding or the margins outside the frame."""
    cells = []
    for cell in re.compile(pattern).finditer(text, start, end):
        first = cell.end() - len(cell[0].lstrip(_PADDING))
        if first < cell.end() or start < cell.start() < cell.end() < end:
            cells.append((first, first + len(cell[0].strip(_PADDING))))
    return cells


def _length(content: bytes) -> int:
    """Count the characters in UTF-8 bytes, since Kingfisher reports byte offsets."""
    return sum(byte & 0xC0 != 0x80 for byte in content) if not content.isascii() else len(content)


@cache
def _scanner() -> Any:
    # Slow to import. Its validator is never used: that would send secrets to their providers.
    from kingfisher_sdk import Scanner

    return Scanner()
