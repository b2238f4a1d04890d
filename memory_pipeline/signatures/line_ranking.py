"""The ranking of output lines as likely causes of a failure, by conventions that tools share."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.signatures.failed_tests import parse_summary_line
from memory_pipeline.signatures.masks import is_bland
from memory_pipeline.signatures.tool_rules import rule_pattern
from memory_pipeline.system.text import word_set


class LineRank(IntEnum):
    """How likely a line is to state the cause of a failure, from least to most."""

    NOISE = 0
    """Blank, source code, a stack frame, a note, or good news."""
    CLOSING = 1
    """Says only that something failed."""
    PLAIN = 2
    DOUBT = 3
    """Has a negative word."""
    WARNING = 4
    """A warning about a place in a file, which fails a linter."""
    COMPLAINT = 5
    """Has a phrase of failure."""
    ERROR = 6
    EXCEPTION = 7


class OutputLine(NamedTuple):
    """One line of output, with its rank and its message."""

    text: str
    rank: LineRank
    message: str = ""
    """The text after the program's name, the location and the level."""
    margin: str = ""
    """A level that a tool repeats down the lines of one message, such as `npm error`."""
    located: bool = False

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())


_LOCATION = re.compile(
    r"""(?x)
    (?: (?:[\w/]+:(?://)?)? (?=[^\s:'"(]*?[./\\])
        [^\s:'"(]* [A-Za-z] (?:[^\WA-Za-z]|\+)*+                            # A file,
      | [/~][^:'"(]*\.\w+ | [A-Z]\w+file | <[^<> ]+> | stdin | -e | \(\w+\) )
    (?: :\d+(?:[:.-]\d+){0,3}+ (?::in\ [`'][^']*')?                         # and a line in it.
            (?: : | (?<=\d)$ | \ -(?=\ ) | (?=\ +(?i:error|warn|[A-Z]+\d))
              | (?<=\d)(?=\ [A-Z][a-z]) )
      | \(\d+(?:[,:]\d+){0,3}\)\ ?: | :\[\d+,\d+\]:? | \ \(line\ \d+\): ) \s*
  | (?:[A-Za-z]:(?=[/\\]))?                                                 # A drive,
    (?: (?:[^\s:]+:\ )? (?:cmd\.\ )? line:?\ ?\d+:\ + | [^\s:]+:\ \d+:\ + ) # and shells.
  | \S*\(\.\w+[^\s)]*\):\ + | \S+:function\ \S+:\ +                         # Linkers
  | \d+:\d+:?\ +(?=[A-Za-z✖⚠])                                             # Below a file's name
    """
)
_LEVEL = re.compile(
    r"""(?x)
    (?:[=✘✖×⚠▲❌]\ +|PHP\ |p?npm\ )? \[?\ ?
    (?ai: (?P<error>(?:fatal\ |uncaught\ )?error|err!?|fatal|panic|crit(?:ical)?|emerg|severe|abort)
       | (?P<other>warn(?:ing)?|info|debug|trace|note|notice|hint|help|tip|remark|deprecat\w+) )
    (?P<end> \ ?\]:? | :(?:[\w.]+:(?=\S))? | (?=\[\w+\]:) | (?=\ |$) ) \s*
  | (?P<sign> E:?\ + | e:\ + | E$ | \*\*\*?\ + | [×✘✖❌!]\ + ) | [Ww]:\ +
    """
)
_PROGRAM = re.compile(r"(?:[\w./+@-]+(?:\[\d+\])?|[\w-]+ [\w-]+): +")
_SHELL = re.compile(r"-?(?:\S*/)?(?:ba|z|da|k)?sh:(?:\d+:)? +|g?make(?:\[\d+\])?: +")
_EXCEPTION = re.compile(
    r"""(?x)
    (?: (?:Exception\ in\ thread\ "[^"]*"|Uncaught|Unhandled\ exception\.?|Caused\ by|\[cause\])
        :?\ + )?
    (?P<message>
        \(? (?:[\w$]+(?:\.|::|\\))*
        (?: [A-Z]\w*(?:Error|Exception|Failure|Fault) | Exception | (?<=\.)\w*[eE]rror
          | (?<=:\ )Error | (?<=[a-z]\.)[A-Z][a-z]+(?:[A-Z][a-z]+)+(?=:\ [A-Z]) )
        (?:\)|\ \[\w+\])? (?: :\ .* | :?$ | (?<=\))\ .* )
      | .*\ \((?:\w+::)*(?:\w+Error|(?<=::)[A-Z]\w+)\)$                     # The class comes last.
    )
    """
)
_ANNOUNCES = r"""(?x)
    (?:[\w.'-]+\ ){0,3} (?i:error|exception|failure)\b [^:]{0,80} : | [\w.-]+:\ .*\berror:\s
  | (?:\^[-^~]*\ |[\w.-]+:\ )? [A-Z]{1,4}\d{3,6}\b[: ](?!\d\d:)              # An error's code
  | [A-Z]{5,}\ \(\w+\): | FAILED:\s | terminate\ called
  | (?:[A-Z][a-z]+)+(?:Mismatch|Denied|Found|Exist|Exceeded):\s | \S+:\ \(\w+\.E\d+\)
  | thread\ .*\ panicked\ at | Caused\ by: | .*\blevel\W{1,3}(?:error|fatal)\b
  | (?:\S+\ ){0,3} \S*\b(?:ERROR|FATAL|[Ff]atal|Error)[:\]]\s                # After an odd head
    """
_LOCATION_AT_END = r" (?:at|in) \S+ (?:on )?line \d+[.,]?(?: |$)"
_NOISE = re.compile(
    r"""(?x)
    \s+ (?: at\  | from\ \S+:\d | \d+:\ +(?:0x|\w+::|<) | \.\.\.\ \d+\ more | File\ " )  # Frames
  | cd\ \S+\ && | (?:Exception\ Group\ )?Traceback\ \( | \#\d+\  | In\ file\ included
  | The\ above\ exception | During\ handling
  | \s*+ (?: [>❯]?\ *+\d*+\ *[|│] | \d+:\ \  | -->\  | [\W_]*$ | \+-[-+ \d]*$ )  # Quoted code
  | \s* (?: [✓✔√]\  | ok\  | PASS | \[\ +OK ) | .*\bPASSED\b                # Good news
  | [$>]\  | \++\  | \#\#\[ | :: | \[signal\s                                 # Echoed commands
    """
)
_CONTEXT = r"[Ii]n |required (?:from|by)|At top level|\w+(?:Error|Exception|Exit)$|Failed$|$"

# The patterns below are for a message in lower case.
_SYSTEM_ERRORS = (
    *("no such ", "permission denied", "not permitted", "command not found", "connection refused"),
    *("connection reset", "connection timed", "already in use", "no space left", "file exists"),
    *("is a directory", "not a directory", "read-only file", "too many open", "out of memory"),
    *("undefined reference", "undefined symbol", "multiple definition", "not resolve host"),
)
_COMPLAINTS = word_set(
    """bad can't cannot conflict conflicts corrupt corrupted couldn't denied didn't doesn't don't
    expected fail failed fails failure forbidden illegal invalid malformed mismatch missing must
    refused refusing rejected unable unauthorized unbound undeclared undefined unexpected unknown
    unmatched unrecognised unrecognized unresolved unsupported unterminated"""
)
_COMPLAINT = (
    r"\b(?:(?:can|could|do|does|did) not|not (?:found|exist|allowed|defined|supported|match|valid)"
    r"|no (?:rule|match|module)|timed out|syntax error|already exists)"
)
_DOUBTS = word_set(
    """absent already aren't broken busy circular cycle deadlock detected differ differs duplicate
    empty error exceed exceeded exceeds exhausted expired hasn't incompatible incorrect insufficient
    isn't lacks locked need needs never no not nothing only outdated overflow require required
    requires stale too unavailable unreachable violates violation wasn't won't would wrong"""
)
_CLOSING = re.compile(
    r"""(?x)
    exit(?:ed|ing)?\ ?(?:with\ )?(?:\w+\ )?(?:status|code|value) | non-zero | exited\ with
  | \]\ error\ \d+ | not\ remade | waiting\ for\ unfinished | lifecycle | script\ returned
  | (?:previous|above|earlier)\ (?:\w+\ )?error | did\ not\ complete
  | errors?\ (?:above|generated|were\ emitted)
  | (?:compilation|build|configuration)\ (?:aborted|stopped|failed|terminated)
  | didn't\ exit\ successfully | ^command\ failed
  | could\ not\ compile | compilation\ error | ^fail\s+\S+(?:\s+[\d.]+s|\ \[.*\])?$
    # Counts
  | (?:^|[ (=])\d+\ (?:\w+\ )?(?:errors?|problems?|failures?|fail(?:ed|ing)|issues?|warnings?)
        (?: $ | [,.;:)] | \ (?:in|from|found|and|during|\(|\|) )
  | \d\ sub-exception | ^[a-z]+(?:-[a-z]+)+:\ \d+$ | ^\d+\ (?:out\ )?of\ \d+\ \w+\ failed
  | (?:failures|errors|failed)[:=]\ ?\d | \btests?\ (?:suites?\ )?failed
  | ^test\ (?:result|files) | ^tests?:?\ +\d
    # Advice
  | for\ more\ (?:info|detail|help) | (?:complete|full)\ (?:log|stack) | please\ (?:refer|see)
  | ^(?:see|try|run|re-run|usage:)\  | --help\b | ^use\ --\w+\ | ^(?:->\ )?\[help\ \d\]
    """
)
_FAILED_TARGET = r"FAILED: (?:\[\S+\] )?\S+(?: \S*[./]\S+)* ?"
_HARMLESS = (
    r"retrying|will retry|continuing|\bignoring|[(,;] ?(?:ignored|skipp)|^skipp|falling back"
    r"|non-?fatal|\(optional\)|\b(?:0|no|zero|without) (?:error|fail)|deprecat\w*warning"
    r"|(?:\.\.\.|[:-]) (?:ok|passed|yes|done|skipped|ignored)$"
    r"|\b(?:level|severity)\W{1,3}(?:info|debug|trace|warn)"
)
# A progress line starts with an -ing verb, or has a duration or a size.
_PROGRESS = (
    r"(?:\S+: )?(?!missing|nothing|something|string|warning)[a-z]{2,}ing |.*\d ?(?:m?s|[kmg]i?b)\b"
)
_WORDS_OF_PROGRESS = 14
_VERDICT = (
    r"[1-9]\d* (?:fail|error|problem)|(?i:fail(?:ed|ures)?[:= ]+[1-9])|\bFAIL|\] Error \d"
    r"|could not compile|^(?i:[a-z ]*(?<!no )(?<!not )(?:failed|aborted|terminated)\W*$)"
)


def read_lines(texts: Sequence[str], rules: Sequence[Rule]) -> list[OutputLine]:
    """Parse output lines, and rank each as a likely cause by general and tool-specific patterns."""
    lines = [read_line(text) for text in texts]
    for at, rank in _ranks_from_context(texts):
        stays_closing = (lines[at].rank, rank) == (LineRank.CLOSING, LineRank.EXCEPTION)
        if lines[at].rank < LineRank.ERROR and not stays_closing:
            lines[at] = lines[at]._replace(rank=rank)
    for rule in rules:
        for patterns, rank in ((rule.noise, LineRank.NOISE), (rule.cause, LineRank.ERROR)):
            for search in (rule_pattern(pattern).search for pattern in patterns):
                for at in (at for at, text in enumerate(texts) if search(text)):
                    # A cause stands alone, also in the margin of a longer message.
                    margin = lines[at].margin if rank == LineRank.NOISE else ""
                    lines[at] = lines[at]._replace(rank=rank, margin=margin)
    return lines


def _ranks_from_context(texts: Sequence[str]) -> Iterator[tuple[int, LineRank]]:
    """Yield (line index, rank) for quoted code and for the exception that ends a traceback."""
    in_traceback = False
    for at, (text, after) in enumerate(pairwise(texts)):
        if is_caret(after):
            yield at, LineRank.NOISE
        in_traceback = text.startswith('  File "') or (in_traceback and text.startswith(" "))
        if in_traceback and after.startswith("    "):
            yield at + 1, LineRank.NOISE
        elif in_traceback and re.match(r"(?!\w*(?:Warning|Group):)[A-Za-z_][\w.]*(?:: |$)", after):
            yield at + 1, LineRank.EXCEPTION


def read_line(text: str) -> OutputLine:
    if _NOISE.match(text) or parse_summary_line(text):
        return OutputLine(text, LineRank.NOISE, text.strip())
    message, level, margin, located = _split(text.strip())
    return OutputLine(text, _rank(text, message, level, located), message, margin, located)


def _split(text: str) -> tuple[str, str, str, bool]:
    """Return a line's message, log level, repeated level prefix, and whether it has a location."""
    start, level, margin, located = 0, "", "", False
    for _ in range(8):
        at = start
        for _ in range(3):  # Skip program names only to reach a location or a level.
            place, found = _LOCATION.match(text, at), _level(text, at, located)
            if place or found or not (program := _PROGRAM.match(text, at)):
                break
            at = program.end()
        if found and not (level and at > start and found["end"] == ""):
            if not level and at == 0 and not found[0].rstrip().endswith(":"):
                margin = found[0].rstrip()
            is_error = bool(found["error"] or found["sign"])
            # A note may quote another program's error; a warning stays a warning.
            if not level or (level == "note" and is_error and found["end"] == ":"):
                level = "error" if is_error else "warning" if "w" in found[0].lower() else "note"
            start = found.end()
        elif place:
            start, located = place.end(), True
        else:
            break
    if code := re.match(r"\[([A-Z]+\d+)\]:", text[start:]):
        return f"{code[1]}:{text[start + code.end() :]}", level, "", located
    if shell := _SHELL.match(text, start):
        return text[shell.end() :], level or "shell", margin, located
    return text[start:], level, margin * (not located), located


def _level(text: str, at: int, located: bool) -> re.Match[str] | None:
    """Match a log level such as `error:`, unless the word merely starts a sentence."""
    found = _LEVEL.match(text, at)
    if found and found["end"] == "" and not located:
        word = found["error"] or found["other"]
        if word.istitle() and not text.startswith("[", found.end()):
            return None
    return found


def _rank(text: str, message: str, level: str, located: bool) -> LineRank:
    is_warning = message.partition(":")[0].endswith("Warning") or message.endswith("[warning]")
    if level == "warning" or (located and is_warning):
        return LineRank.WARNING if located else LineRank.NOISE
    if level == "note" or (located and level != "error" and re.match(_CONTEXT, message)):
        return LineRank.NOISE
    lowered = message.lower()
    of_the_system = any(phrase in lowered for phrase in _SYSTEM_ERRORS)
    is_closing = _is_closing(lowered) or re.fullmatch(_FAILED_TARGET, message)
    if is_closing and not (of_the_system or (located and "] Error" not in message)):
        return LineRank.CLOSING
    if _EXCEPTION.match(message) or (level == "error" and text.startswith("E  ")):
        return LineRank.EXCEPTION
    if not located and re.search(_HARMLESS, lowered):
        return LineRank.NOISE
    if level == "error" or located or re.match(_ANNOUNCES, message):
        introduces = message.endswith((":", "|-")) or located or not message
        return LineRank.CLOSING if is_bland(message) and not introduces else LineRank.ERROR
    if is_bland(message) and lowered != message.upper():
        return LineRank.CLOSING
    rank = LineRank.COMPLAINT if of_the_system else _rank_by_words(lowered)
    if " line " in message and re.search(_LOCATION_AT_END, message):
        return LineRank.ERROR if rank > LineRank.PLAIN else LineRank.WARNING
    if rank < LineRank.COMPLAINT and text[0] not in " \t" and _is_progress(lowered):
        return LineRank.NOISE
    # A complaint is an error if a program puts its name to it, unless it is part of a trace.
    has_author = of_the_system or level == "shell" or names_its_program(message)
    rank = LineRank.COMPLAINT if has_author and " not " in lowered else rank
    is_error = rank == LineRank.COMPLAINT and has_author and text[0] not in " \t*<-"
    return LineRank.ERROR if is_error else rank


def _is_progress(lowered: str) -> bool:
    return lowered.count(" ") < _WORDS_OF_PROGRESS and bool(re.match(_PROGRESS, lowered))


def _is_closing(lowered: str) -> bool:
    """Return whether a message only announces failure, with no specific complaint before that."""
    closing = _CLOSING.search(lowered)
    before = lowered[: closing.start()] if closing else ""
    complaints = set(re.findall(r"[\w']+", before)) & _COMPLAINTS - {"fail", "failed", "failure"}
    return bool(closing) and not complaints and is_bland(before.rpartition(". ")[0])


def _rank_by_words(lowered: str) -> LineRank:
    words = set(re.findall(r"\w+(?:'t)?", lowered))
    if words & _COMPLAINTS or re.search(_COMPLAINT, lowered):
        return LineRank.COMPLAINT
    return LineRank.DOUBT if words & _DOUBTS else LineRank.PLAIN


def is_caret(text: str) -> bool:
    return "^" in text and not text.strip(" \t~^")


def exception_message(line: OutputLine) -> str:
    """Return an exception's class and text, without any prefix or wrapping exceptions."""
    if "Exception: " in line.message or "Error: " in line.message:
        inner = re.match(
            r"[^'\"`]*: ((?:\w+\.)*\w+(?:Error|Exception): .*|(?:\w+\.)+Exception: .*)",
            line.message,
        )
        if inner and not line.message.startswith(("Assertion", "assert")):
            return inner[1]
    found = _EXCEPTION.match(line.message)
    return found["message"] if found else line.message


def names_its_program(message: str) -> bool:
    """Return whether a message starts with a program's name, as `cp: cannot stat` does."""
    return bool(re.match(r"[a-z]\S*: ", message))


def reports_failure(line: OutputLine) -> bool:
    """Return whether a line says that the run failed, even if it names no cause."""
    return bool(re.search(_VERDICT, line.text))
