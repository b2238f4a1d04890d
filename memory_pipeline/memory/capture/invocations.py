"""Normalise a command line, so that two runs of the same thing can be paired."""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from memory_pipeline.memory.capture.roles import role_of, subcommand_of
from memory_pipeline.records.steps import CommandStep, Role
from memory_pipeline.signatures.commands import Simple, parse, without_launcher

_LONGEST, _MOST = 1000, 20
_VERBOSITY = r"""(?x)
    -(?:v+|q+|[vqsx]{2,4}|j\d+|-) | -f(?:no-)?diagnostics-\S+ | V(?:ERBOSE)?=\d
  | --(?:verbose|quiet|silent|debug|stacktrace|info|nocapture|pretty|batch-mode|colou?rs?)(?:=.*)?
  | --no-(?:colou?rs?|header|progress)
  | --(?:tb|log-?level|durations|reporter|message-format|output-format|progress)=.*
"""
_VERBOSITY_WITH_VALUE = ("--color", "--tb", "--loglevel", "--log-level", "--reporter")
_OWN_VERBOSITY = {
    "pytest": r"-[sxl]|-r\w+|--maxfail=\d+|--disable-warnings",
    "make": "-s|-k|--no-print-directory",
    "mvn": "-[BeX]|-ntp",
    "npm": "-s",
    "curl": "-[sS]+",
}
# Flags that make the same work succeed, where others make it other work. To add one is a fix.
_CURES = "--(?:legacy-peer-deps|break-system-packages|no-build-isolation|allow-unrelated-histories)"
_COMPILER_CURES = r"-[lLID]\S+|-std=\S+|-pthread|-fPIC"
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "cmake")
# A variable is a possible fix, unless it only changes what is printed or selects other work.
_IDLE_VARIABLE = (
    r"(?:\w*(?:COLORS?|DEBUG|VERBOSE|BACKTRACE|UNBUFFERED|_LOG|LOG_?LEVEL)|TERM|PAGER)="
)
_SELECTING_VARIABLE = r"(?:\w*(?:ADDOPTS|FILTER|GREP|TESTS?|SPEC)|SKIP\w*)="


class Invocation(NamedTuple):
    words: tuple[str, ...]
    """The main command, without what does not change its meaning."""
    program: str
    role: Role
    steps: tuple[CommandStep, ...]
    options: tuple[str, ...]
    launcher: str
    moves: tuple[str, ...]
    """Where `cd` went before the main command."""
    followers: tuple[Simple, ...]
    """The commands after it, if the exit status is theirs."""
    is_redirected: bool
    is_in_background: bool

    def needs_output(self, exit: int) -> bool:
        return self.role != "look" and (exit != 0 or bool(self.followers))


def is_ignored(command: str, patterns: Sequence[str]) -> bool:
    """A pattern may match the line, any command in it, or any program."""
    parts = [simple.words for simple in parse(command) if simple.words] if patterns else []
    forms = [form for words in parts for form in (words, without_launcher(words))]
    names = [command, *(name for form in forms for name in (" ".join(form), form[0]))]
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def invocation(command: str, step: int = -1) -> Invocation:
    """The main command is the last of a line's steps, which are its commands that do real work."""
    simples = parse(command) or [Simple(())]
    roles = [role_of(simple) for simple in simples]
    working = [
        at for at, role in enumerate(roles) if role != "look" and not _is_filter(simples, roles, at)
    ]
    at = working[step] if working else 0
    main, rest = simples[at], simples[at + 1 :]
    whole = without_launcher(main.words) or ("",)
    launcher = main.words[: len(main.words) - len(whole) + 1]
    words, cures = _normalised(whole)
    if len(launcher) == 1 and "bin/" not in launcher[0] and "/" in launcher[0]:
        words[0] = launcher[0].removeprefix("./")  # Scripts of one name may differ by their folder.
    selecting = [one for one in main.variables if re.match(_SELECTING_VARIABLE, one)]
    curing = [
        one for one in main.variables if one not in selecting and not re.match(_IDLE_VARIABLE, one)
    ]
    steps = [one for one in working if one <= at][-_MOST:]
    return Invocation(
        words=(*words, *selecting),
        program=f"{whole[0]} {subcommand_of(whole)}".strip()[:_LONGEST],
        role=roles[at],
        steps=tuple(CommandStep(_text(simples, one)[:_LONGEST], roles[one]) for one in steps),
        options=tuple(option[:_LONGEST] for option in [*curing, *cures][:_MOST]),
        launcher=" ".join(launcher)[:_LONGEST],
        moves=_moves(simples, at),
        followers=tuple(rest) if _hide_status(simples[:at], rest) else (),
        is_redirected=bool(main.writes),
        is_in_background=main.is_in_background,
    )


def _is_filter(simples: Sequence[Simple], roles: Sequence[Role], at: int) -> bool:
    """Whether a command only takes in the output of one that does the work."""
    while at and simples[at].after in ("|", "|&"):
        at -= 1
        if roles[at] != "look":
            return True
    return False


def _hide_status(before: Sequence[Simple], after: Sequence[Simple]) -> bool:
    has_pipefail = any(one.program == "set" and "pipefail" in one.words for one in before)
    honest = ("&&", "|", "|&") if has_pipefail else ("&&",)
    return any(one.after not in honest for one in after)


def _moves(simples: Sequence[Simple], at: int) -> tuple[str, ...]:
    """Where `cd` has gone before a command, other than in subshells that have ended."""
    around = simples[at].subshells
    return tuple(
        one.words[-1]
        for one in simples[:at]
        if one.program in ("cd", "pushd")
        and one.words[1:]
        and one.subshells == around[: len(one.subshells)]
    )


def _normalised(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words that make a command what it is, and its flags that may be a cure."""
    name = re.sub(r"^(python|pip)[\d.]+$", r"\1", words[0])
    kept, cures = [name], []
    for before, word in pairwise(words):
        if re.fullmatch(_CURES, word) or (
            name in _COMPILERS and re.fullmatch(_COMPILER_CURES, word)
        ):
            cures.append(word)
        elif not _is_verbosity(name, before, word):
            kept.append(word.removeprefix("./").rstrip("/") or word)
    if kept[:3] == [name, "run", "test"] and name in ("npm", "pnpm", "yarn"):
        del kept[1]
    return kept, cures


def _is_verbosity(name: str, before: str, word: str) -> bool:
    if word in _VERBOSITY_WITH_VALUE or (before in _VERBOSITY_WITH_VALUE and word.isalpha()):
        return True
    return any(re.fullmatch(flags, word) for flags in (_VERBOSITY, _OWN_VERBOSITY.get(name, "")))


def _text(simples: Sequence[Simple], at: int) -> str:
    """One command of a line, so that it could be run on its own."""
    simple = simples[at]
    variables = (one.partition("=") for one in simple.variables)
    words = [
        *(f"{name}={_quoted(value)}" for name, _, value in variables),
        *map(_quoted, simple.words),
    ]
    words += [f"{'>>' if simple.appends else '>'} {_quoted(file)}" for file in simple.writes]
    if simple.document is not None:
        words.append(f"<<'EOF'\n{simple.document[: _LONGEST // 2]}\nEOF")
    moves = [f"cd {_quoted(move)}" for move in _moves(simples, at) if move[:1] not in "/~."]
    return " && ".join([*moves, " ".join(words)])


def _quoted(word: str) -> str:
    """Variables and wildcards stay as they were typed."""
    return word if re.fullmatch(r"[^\s'\"<>|&;()]+", word) else shlex.quote(word)
