"""Undo what terminals and CI systems do to output: colour, redraws, prefixes and wrapping."""

import re
from collections import Counter

from memory_pipeline.redaction import redact
from memory_pipeline.signatures.lines import Rank, read_line
from memory_pipeline.signatures.wrapping import rejoined, uncut
from memory_pipeline.system.text import clean, trimmed

OWN_MARK = "[mem]"
"""Starts each line that Poimen prints into a command's output. Such lines are never signed."""

LONGEST_LINE = 1200

_ESCAPE = r"""(?x)
    \x1b (?: \[[0-?]{0,40}[ -/]?[@-~] | \][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\) | [()]\w | [=>78M] )
    # Logs often lose the escape character, or spell it out.
  | (?:\^\[|\\x1b|\\u001b|\\033|\u241b|\ufffd)? \[ (?:\d\d?(?:;\d{1,3}){0,9}m(?!s?\])|[012]K(?!\]))
    """
_BACK_TO_MARGIN = r"\x1b\[[01]?G"
_CONTROL = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160), 0xFEFF])
_LEVEL = "(?i:err|fatal|warn|info|debug|trace|not[ei]|crit|emerg|alert|fail|severe|[ ]*ok|pass)"
_PREFIX = re.compile(
    r"""(?x)
    # A time, perhaps after a job and a step, perhaps before the name of a stream.
    (?:[^\t]{1,80}\t[^\t]{1,80}\t)? (?:\d{4}[-/]\d\d[-/]\d\d[T ]|--\S+\ )?
        \d\d?:\d\d:\d\d(?:[.,]\d+)? (?:\ ?[AP]M|Z|[+-]\d\d:?\d\d|\ UTC|--)?
        (?:\ \d\d[OE]\+?|\ std(?:out|err)\ [FP])? (?:\ [-|])? :? (?:\ |$)
  | [A-Z][a-z][a-z]\ +\d\d?\ \d\d:\d\d:[\d.]+\ \S+\ [^\s:]+:\ ?              # syslog
  | \#\d+\ (?:\d+\.\d+(?:\ |$)|(?=ERROR))                                   # BuildKit
  | [A-Za-z][\w.-]*\ +\|(?:\ |$)                                            # Compose
  | (?![A-Z]+:|error:) [@\w/.-]+ (?::[a-z][\w-]*){1,2} : (?:\ |$)           # Task runners
  | (?:travis_\w+|section_(?:start|end)):\S* | ==\d+==\ ?
    # Anything in brackets, but for a level or an error's code.
  | \[ (?!LEVEL|\ RUN|Errno|REDACTED|[a-z]+-[a-z-]+\]$) [^\[\]]{1,60} \]
        (?:[WEi ]?:\t*\ ?|\ |$|(?=\[))
    """.replace("LEVEL", _LEVEL)
)
_ANNOTATION = r"^(?:##\[(error|warning)\]|::(error|warning)(?: [^:]*)?::)"
_GROUP_MARGIN = r"(?<! ) {2,}+[|+] "
_BOX = r"^( *)[│╷╵┃]"
_LABEL = re.compile(r"(?![\w./+-]+: )[^\s|>].{1,60}?[|>\]:»](?: |$)")


def readable(output: str) -> str:
    """What a terminal would show, without secrets and without Poimen's own lines."""
    if output.endswith("\r") and "\n" not in output:  # These are line ends, and not redraws.
        output = output.replace("\r", "\n")
    if "[" in output or "\x1b" in output:
        output = re.sub(_ESCAPE, "", re.sub(_BACK_TO_MARGIN, "\r", output))
    shown = []
    for line in output.split("\n"):
        # The last redraw is what stays on the screen.
        line = next((part for part in reversed(line.split("\r")) if part.strip()), "")
        if OWN_MARK not in line:
            shown.append(line)
    text = clean("\n".join(shown))
    return redact(text.translate(_CONTROL)).text.strip("\n")


def plain_lines(text: str) -> list[str]:
    """The lines as the program wrote them."""
    lines = uncut(_unpadded(text).split("\n"), _starts_anew)
    if "Exception Group Traceback" in text:
        lines = [re.sub(_GROUP_MARGIN, " ", line, count=1).removeprefix(" ") for line in lines]
    lines = _without_shared_label([_without_prefixes(_shortened(line)) for line in lines])
    return [line[:LONGEST_LINE] for line in rejoined(lines, _starts_anew)]


def _unpadded(text: str) -> str:
    """Text that is copied from a console is padded to its width, and would look cut there."""
    ends = [line[-1] in " \t" for line in text.split("\n") if line]
    return trimmed(text) if sum(ends) > len(ends) * 2 / 3 else text


def _starts_anew(text: str) -> bool:
    """Whether a line opens as only a line of its own does: with a prefix, a place or a level."""
    line = read_line(text[:LONGEST_LINE])
    has_head = (
        line.located or (line.margin and not line.margin.islower()) or line.margin[:3] == "npm"
    )
    is_frame = re.match(
        r"\s\s+at |\t| *\d+ \| |(?:[a-z]{2,9}|Error|ERROR): (?:[a-z]+ [a-z]|-|[A-Z])", text
    )
    return bool(has_head or is_frame or line.rank == Rank.EXCEPTION or _PREFIX.match(text))


def _without_prefixes(line: str) -> str:
    for _ in range(6):
        if not (prefix := _PREFIX.match(line)):
            break
        line = line[prefix.end() :]
    if line.startswith(("##", "::")):
        line = re.sub(_ANNOTATION, lambda level: f"{level[1] or level[2]}: ", line)
    return (line if line.isascii() else re.sub(_BOX, r"\1 ", line)).rstrip()


def _without_shared_label(lines: list[str]) -> list[str]:
    """A label that nearly every line starts with was added by whatever collected them."""
    labels = [found[0] if (found := _LABEL.match(line)) else "" for line in lines]
    shapes = [re.sub(r"\d+", "0", label.rstrip()) for label in labels]
    [(shape, count)] = Counter(filter(None, shapes)).most_common(1) or [("", 0)]
    if count < max(3, 0.7 * sum(map(bool, lines))) or re.search(rf"{_LEVEL}|[:(]0|line 0", shape):
        return lines
    return [
        _without_prefixes(line[len(label) :]) if own == shape else line
        for line, label, own in zip(lines, labels, shapes, strict=True)
    ]


def _shortened(line: str) -> str:
    """Of a very long line, the start, or else the part from its first mention of an error."""
    if len(line) <= LONGEST_LINE:
        return line
    error = re.compile(r"(?:\b[A-Z]\w{0,40})?(?:Error|Exception):|(?i:error|fatal|panic)[:\[]")
    found = error.search(line)
    start = found.start() if found and found.start() > LONGEST_LINE // 2 else 0
    return line[start : start + LONGEST_LINE]
