"""Extraction of the details around an error line, for when its message alone is not specific."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from memory_pipeline.signatures.line_ranking import LineRank, OutputLine
from memory_pipeline.signatures.masks import masked, names_something

_LINES_BELOW = 24
_MAX_DETAILS = 4
_LABELLED = re.compile(
    r"(?i)[-+ ]*(?:symbol|left|right|expected|actual|received|found|required|got|want|but was"
    r"|reason|cause|what\(\))(?: \w+)? ?: +\S"
)
_CARET = (
    r"[\s|│╵·]*+[~-]*\s*+(?:\^[~^-]*+|~{2,}+)(?:\s[\s~-]*+(?P<label>[A-Za-z`'\"].*))?[\s~^-]*+$"
)
_GUTTER = r"\s*+[>❯]? *+\d++(?: *[|│]|: | {2,})\s*|l\.\d+ "
_FRAME = r"\s*File \"(?P<file>[^\"]+)\", line \d+"
_CALL = (
    r"(?:\s+at )?(?!java\.|jdk\.|sun\.|System\.|runtime\.|testing\.)"
    r"[\w./$]+\.(?:\(\*?\w+\)\.)?(?P<name>[\w$]+)\("
)
_LIBRARY = r"site-packages|dist-packages|/lib/python\d|node_modules|^<|^node:"
_NULL_ERROR = re.compile(
    r"NoneType|of (?:undefined|null)|\bnil\b|on null|NullPointer|null pointer|`None`"
)


def details(lines: Sequence[OutputLine], at: int, message: str) -> list[str]:
    """Return an error's continuation lines, its labelled values, and the code it points to."""
    line, below = lines[at], list(_below(lines, at))
    is_count = line.rank == LineRank.EXCEPTION and re.search(r": \d+ (?:\w+ )?errors? ", message)
    found = list(_counted_errors(below) if is_count else _continuation(line, message, below))
    labelled = (after.message for after in below if _LABELLED.match(after.message))
    found += [text for text in labelled if text not in found][:_MAX_DETAILS]
    whole = masked(" ".join([message, *found]))
    if names_something(whole) and not _NULL_ERROR.search(whole):
        return found
    # Linters and test runners quote the code only in some of their formats.
    may_lack_code = re.match(r"[A-Z]+\d{3}|(?:AssertionError: )?assert |.* \[[a-z-]+\]$", message)
    code = "" if may_lack_code else re.sub(r"\b\d{3,}\b", "N", _statement(lines, at, below))
    is_bare = line.rank == LineRank.EXCEPTION and " " not in message
    needs_function = is_bare or _NULL_ERROR.search(whole)
    extra = _caret_label(below) or code or (_function(below) if needs_function else "")
    name = _explanation(line, below)
    return [*found, *filter(None, [extra, name * (name.strip('"') not in extra)])]


def _below(lines: Sequence[OutputLine], at: int) -> Iterator[OutputLine]:
    """Yield the lines after an error, up to the next error or warning."""
    margin = lines[at].margin
    for line in lines[at + 1 : at + _LINES_BELOW]:
        is_same = margin and line.margin == margin
        is_value = line.indent and _LABELLED.match(line.message)
        is_remark = line.rank == LineRank.NOISE and not line.indent and line.message != line.text
        if line.text.startswith("Traceback"):
            return
        is_new_message = line.rank >= LineRank.ERROR or line.rank == LineRank.WARNING or is_remark
        if is_new_message and not (is_same or is_value):
            return
        yield line


def _continuation(line: OutputLine, message: str, below: Sequence[OutputLine]) -> Iterator[str]:
    """Yield the lines that continue a message after a colon, or under a repeated prefix."""
    so_far, taken = message, 0
    for after in below:
        is_open = so_far.endswith(":") or so_far in ("", "Failure", "|-")
        if is_open and not after.message.strip("|- "):
            continue
        in_margin = bool(line.margin) and after.margin == line.margin
        is_inside = in_margin or (after.indent > line.indent and after.rank >= LineRank.PLAIN)
        elaborates = (
            line.located and not taken and after.indent and after.rank == LineRank.COMPLAINT
        )
        if not (is_open or (is_inside and (elaborates or not names_something(masked(so_far))))):
            return
        is_prose = after.message and not re.match(_GUTTER, after.message.lstrip("> "))
        if after.rank > LineRank.CLOSING and is_prose and not _LABELLED.match(after.message):
            yield after.message
            so_far, taken = f"{so_far} {after.message}", taken + 1
        elif not in_margin:
            return
        if taken == _MAX_DETAILS:
            return


def _counted_errors(below: Sequence[OutputLine]) -> Iterator[str]:
    """Yield "field: message" for each error in the lines below a count such as "2 errors"."""
    for name, complaint in pairwise(below):
        if name.text and not name.indent and complaint.indent:
            yield f"{name.message}: {re.sub(r', input_value=.*', ']', complaint.message)}"
        elif not name.indent:
            return


def _caret_label(below: Sequence[OutputLine]) -> str:
    carets = (re.match(_CARET, line.text) for line in below)
    return next((caret["label"] or "" for caret in carets if caret), "")


def _statement(lines: Sequence[OutputLine], at: int, below: Sequence[OutputLine]) -> str:
    """Return the line of the user's own code that an error points to, or "" if none is shown."""
    above = [line.text for line in lines[max(at - 200, 0) : at]]
    if statement := _statement_above(above, is_exception=lines[at].rank == LineRank.EXCEPTION):
        return statement
    texts = [line.text for line in below]
    for text, after in zip(texts, [*texts[1:], ""], strict=False):
        if re.match(_CARET, after) and text.strip():
            return re.sub(_GUTTER, "", text, count=1) if re.match(_GUTTER, text) else text.strip()
    numbered = [text[gutter.end() :] for text in texts if (gutter := re.match(_GUTTER, text))]
    return numbered[0] if len(numbered) == 1 else ""


def _statement_above(above: list[str], *, is_exception: bool) -> str:
    for distance, number in enumerate(reversed(range(len(above)))):
        text = above[number]
        if is_exception and text.startswith(">   "):
            return text[1:].strip()
        if frame := re.match(_FRAME, text):
            code = above[number + 1] if number + 1 < len(above) else ""
            if not re.search(_LIBRARY, frame["file"]) and not re.match(_FRAME, code):
                return re.sub(rf"^(?:{_GUTTER})", "", code).strip()
        elif distance < 3 and number > 1 and re.match(_CARET, text):
            place = next((earlier for earlier in above[number - 2 :: -1][:2] if earlier), "")
            if re.fullmatch(r"\S+:\d+(?::\d+:)?", place) and not re.search(_LIBRARY, place):
                return re.sub(_GUTTER, "", above[number - 1], count=1).strip()
        elif is_exception and re.match(r"\S+:\d+: in \w", text) and not re.search(_LIBRARY, text):
            return above[number + 1].strip() if number + 1 < len(above) else ""
        elif text.startswith(("Traceback", "___")) or (
            distance > 2 and text[:1].strip() and not is_exception
        ):
            break
    return ""


def _function(below: Sequence[OutputLine]) -> str:
    """Return `in NAME` for a stack trace's innermost function outside the runtime, or ""."""
    calls = (re.match(_CALL, line.text) for line in below)
    return next((f"in {call['name']}" for call in calls if call), "")


def _explanation(line: OutputLine, below: Sequence[OutputLine]) -> str:
    """Return the first quoted name in the sentence that follows a source excerpt."""
    has_quoted = False
    for before, after in pairwise(below):
        has_quoted = has_quoted or bool(re.match(_GUTTER, before.text))
        is_sentence = after.message[:1].isupper() and after.rank >= LineRank.PLAIN
        if has_quoted and not before.text and is_sentence and after.indent <= line.indent:
            return "".join(re.findall(r'"[^" ]+"', after.message)[:1])
    return ""
