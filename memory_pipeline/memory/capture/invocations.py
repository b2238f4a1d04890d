"""Normalise a command line, so that two runs of the same thing can be paired."""

import re
import shlex
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from memory_pipeline.memory.capture.roles import role_of, subcommand_of
from memory_pipeline.records.captures import Role, Step
from memory_pipeline.signatures.commands import Simple, parse, unwrapped

_VERBOSITY = re.compile(
    r"-(?:v+|q+|[vqsx]{2,4})|--(?:verbose|quiet|silent|debug|stacktrace|info|nocapture|no-header|no-progress|pretty|batch-mode)(?:=.*)?"
    r"|--(?:no-)?colou?rs?(?:=.*)?|--(?:tb|log-?level|durations|reporter|message-format|output-format|progress)=.*"
    r"|-f(?:no-)?diagnostics-\S+|V(?:ERBOSE)?=\d|-j\d+|--"
)
_VERBOSITY_WITH_VALUE = ("--color", "--tb", "--loglevel", "--log-level", "--reporter")
_OWN_VERBOSITY = {
    "pytest": r"-[sxl]|-r\w+|--maxfail=\d+|--disable-warnings",
    "make": "-s|-k|--no-print-directory",
    "mvn": "-[BeX]|-ntp",
    "npm": "-s",
    "curl": "-[sS]+",
}
_CURES = re.compile(r"-[lLID]\S+|-std=\S+|-pthread|-fPIC")
_CURES_ANYWHERE = (
    "--legacy-peer-deps",
    "--break-system-packages",
    "--no-build-isolation",
    "--allow-unrelated-histories",
)
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "cmake")
_IDLE_VARIABLES = re.compile(
    r"(?:\w*(?:COLORS?|DEBUG|VERBOSE|BACKTRACE|UNBUFFERED|_LOG|LOG_?LEVEL)|TERM|COLUMNS|PAGER)="
)


class Invocation(NamedTuple):
    words: tuple[str, ...]
    """The main command, without what does not change its meaning."""
    program: str
    role: Role
    steps: tuple[Step, ...]
    options: tuple[str, ...]
    launcher: str
    folders: tuple[str, ...]
    """Where `cd` went before the main command."""
    followers: tuple[Simple, ...]
    """The commands after it, if the exit status is theirs."""
    is_redirected: bool


def invocation(command: str, is_to_blame: Callable[[str], bool] | None = None) -> Invocation:
    """The main command is a line's last that does real work, unless an earlier one is to blame."""
    simples = parse(command) or [Simple(())]
    roles = [role_of(simple) for simple in simples]
    working = [
        at for at, role in enumerate(roles) if role != "look" and not _is_filter(simples, roles, at)
    ]
    blamed = [
        at
        for at in working
        if is_to_blame and is_to_blame(" ".join(unwrapped(simples[at].words)[:1]))
    ]
    at = (blamed or working or [0])[-1]
    main, rest = simples[at], simples[at + 1 :]
    whole = unwrapped(main.words) or ("",)
    words, cures = _normalised(whole)
    if re.match(r"\.{0,2}/?(?!.*bin/)\S*/", main.words[0] if main.words else "") and len(
        whole
    ) == len(main.words):
        words = (main.words[0].removeprefix("./"), *words[1:])
    variables = [one for one in main.variables if not _IDLE_VARIABLES.match(one)]
    return Invocation(
        words=words,
        program=f"{whole[0]} {subcommand_of(whole)}".strip(),
        role=roles[at],
        steps=tuple(
            Step(_text(simples[number]), roles[number]) for number in working if number <= at
        ),
        options=(*variables, *cures),
        launcher=" ".join(main.words[: len(main.words) - len(whole) + 1]),
        folders=tuple(
            one.words[-1]
            for one in simples[:at]
            if one.program in ("cd", "pushd") and one.words[1:]
        ),
        followers=tuple(rest) if any(one.after != "&&" for one in rest) else (),
        is_redirected=bool(main.writes),
    )


def hides_output(run: Invocation, output: str) -> bool:
    """Whether what follows the main command may have cut an error out of its output."""
    for follower in run.followers:
        if follower.program == "head":
            count = re.search(r"\d+", " ".join(follower.words))
            seen = len(output) if "-c" in " ".join(follower.words) else len(output.splitlines())
            if seen >= int(count[0] if count else 10):
                return True
        elif follower.after.startswith("|") and follower.program == "wc":
            return True
    return run.is_redirected and not output.strip()


def _is_filter(simples: Sequence[Simple], roles: Sequence[Role], at: int) -> bool:
    """Whether a command only takes in the output of one that does the work."""
    if not at or simples[at].after not in ("|", "|&"):
        return False
    return roles[at - 1] != "look" or _is_filter(simples, roles, at - 1)


def _normalised(words: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    name = re.sub(r"^(python|pip)[\d.]+$", r"\1", words[0])
    kept, cures = [name], []
    for before, word in pairwise(words):
        is_value = before in _VERBOSITY_WITH_VALUE and re.fullmatch("[a-z]+", word)
        if word in _CURES_ANYWHERE or (name in _COMPILERS and _CURES.fullmatch(word)):
            cures.append(word)
        elif not (
            is_value
            or word in _VERBOSITY_WITH_VALUE
            or _VERBOSITY.fullmatch(word)
            or re.fullmatch(_OWN_VERBOSITY.get(name, ""), word)
        ):
            kept.append(word.removeprefix("./").rstrip("/") or word)
    if kept[:3] == [name, "run", "test"] and name in ("npm", "pnpm", "yarn"):
        del kept[1]
    return tuple(kept), cures


def _text(simple: Simple) -> str:
    words = [
        word if re.fullmatch(r"[^\s'\"<>|&;()]+", word) else shlex.quote(word)
        for word in (*simple.variables, *simple.words)
    ]
    return " ".join([*words, *(f"> {file}" for file in simple.writes)])
