"""Join lines that were broken to fit a screen.

Some line of every output is the longest, so length alone never shows that a line was broken. It
takes several lines that end at one column, or a break that no program would have made.
"""

import re
from collections.abc import Callable
from itertools import pairwise

from memory_pipeline.signatures.lines import is_caret
from memory_pipeline.signatures.masks import is_bland
from memory_pipeline.system.text import word_set

_NARROWEST, _WIDEST = 40, 200
_USUAL_WIDTHS = (40, 60, 72, 80, 100, 120, 132, 160, 200)
_RULERS = "==", "__", "--"
_JOINING_WORDS = word_set(
    """a an and are as at be because been but by cannot could does for from has have in into is its
    must named no not of on or such than that the to was were when which with"""
)

StartsAnew = Callable[[str], bool]


def uncut(lines: list[str], starts_anew: StartsAnew) -> list[str]:
    """Undo a terminal's wrapping, which cuts at its last column."""
    width = max(map(len, lines))
    if not _NARROWEST <= width <= _WIDEST:
        return lines
    cut = {
        at
        for at, (line, after) in enumerate(pairwise(lines))
        if len(line) == width and _may_be_cut(line, after) and _may_go_on(lines, at, starts_anew)
    }
    is_usual = width in _USUAL_WIDTHS
    # After a whole word that leads on, the break may as well be a program's.
    telling = {at for at in cut if lines[at].rpartition(" ")[2] not in _JOINING_WORDS}
    is_shown = len({re.sub(r"\d", "", lines[at]) for at in cut}) >= (2 if is_usual else 4)
    if not (is_shown or (is_usual and any(_looks_cut(lines[at], lines[at + 1]) for at in telling))):
        return lines
    return _joined(lines, cut, "")


def rejoined(lines: list[str], starts_anew: StartsAnew) -> list[str]:
    """Undo a program's wrapping, which breaks between words."""
    longest = max(map(len, lines))
    width = next((usual for usual in _USUAL_WIDTHS if usual >= longest), _WIDEST * 100)
    reaches = {
        at: len(line) + len(after.split(None, 1)[0])
        for at, (line, after) in enumerate(pairwise(lines))
        if len(line) > 20 and after and not line.endswith(_RULERS)
    }
    # Programs wrap their own messages at any width, and leave the rest of the output as it is.
    broken = {
        at
        for at, reach in reaches.items()
        if reach >= 60 and _dangles(lines[at], lines[at + 1]) and _may_go_on(lines, at, starts_anew)
    }
    full = {
        at
        for at, reach in reaches.items()
        if reach >= width and lines[at + 1][0] not in " \t" and _may_go_on(lines, at, starts_anew)
    }
    if any(at in broken or _looks_broken(lines[at], lines[at + 1]) for at in full):
        broken |= full
    return _joined(lines, broken, " ")


def _joined(lines: list[str], breaks: set[int], space: str) -> list[str]:
    pieces = (line + (space if at in breaks else "\n") for at, line in enumerate(lines))
    return "".join(pieces).split("\n")[:-1]


def _may_go_on(lines: list[str], at: int, starts_anew: StartsAnew) -> bool:
    is_quoted_code = any(map(is_caret, lines[at + 2 : at + 3]))
    return not (is_quoted_code or starts_anew(lines[at + 1]))


def _may_be_cut(line: str, after: str) -> bool:
    """Rulers and progress bars are as wide as the screen by design."""
    if line.endswith(_RULERS):
        return after[:1] == line[-1] and not after.strip(line[-1])
    return bool(after) and not line.endswith(("%]", "..."))


def _looks_cut(line: str, after: str) -> bool:
    last, first = line.rpartition(" ")[2], after.partition(" ")[0]
    is_at_a_space = not last or bool(re.match(r" \S", after))
    is_in_a_word = (
        last + first in _JOINING_WORDS
        or after[0] in ".,:;)]/'"
        or last[-1:] in "/(-"
        or (last.isupper() and first.isupper() and len(last + first) < 6)
        or (re.fullmatch(r"[a-z]{1,2}\W?", first) and first not in ("cd", "go", "cp", "ok"))
    )
    return is_at_a_space or bool(is_in_a_word) or _looks_broken(line, after)


def _dangles(line: str, after: str) -> bool:
    """Whether a line ends in a word that cannot end a sentence, or before an error's code."""
    ends_midway = line.rsplit(None, 1)[-1] in _JOINING_WORDS or line.endswith('",')
    ends_midway = ends_midway or (line.count("(") > line.count(")") and _closes(line, after))
    return (ends_midway and (after[0] != " " or line[0] == " ")) or after[0] + after[-1] == "[]"


def _looks_broken(line: str, after: str) -> bool:
    starts_midway = after.partition(" ")[0] in _JOINING_WORDS or after[0] in "'\"`‘("
    ends_a_sentence = line[-1].isalnum() and after[0].islower() and after[-1] in ".?\"'"
    is_unfinished = line[-1] in ",:" or _closes(line, after)
    return starts_midway or ends_a_sentence or is_unfinished or _is_fragment(after)


def _is_fragment(line: str) -> bool:
    return bool(re.fullmatch(r"\[?[a-z\d][\w./:-]*[])'\"`.]*", line)) and not is_bland(line)


def _closes(line: str, after: str) -> bool:
    return _is_open(line) and not _is_open(f"{line} {after}")


def _is_open(line: str) -> bool:
    """Whether a line ends inside brackets or quotes."""
    unquoted = re.sub(r"""(?<!\w)(?:'[^']*'|`[^`']*[`']|‘[^’]*’)|"[^"]*\"""", "", line)
    return line.count("(") > line.count(")") or bool(re.search(r"""(?<!\w)['`‘]|\"""", unquoted))
