"""The parts of a command line, each with the surroundings that the line gives it."""

import os
import re
import shlex
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.memory.capture.invocations import is_idle_variable
from memory_pipeline.signatures.command_line_parser import (
    SimpleCommand,
    Word,
    is_assignment,
    parse_command_line,
)
from memory_pipeline.system.text import replace_surrogates, stored_path

_MAX_PARTS = 40
_PIPES = ("|", "|&")
_HERE_DOCUMENT = r"(?<!<)<<(?!<)"
_SETUP = r"(?:export|source|\.|unset) |eval .*\$\(|\S+ activate\b|(?:nvm|fnm|sdk|rvm) use\b"


class Part(NamedTuple):
    """One simple command of a line."""

    simple: SimpleCommand
    number: int
    """Its place among the line's simple commands."""
    typed: tuple[Word, ...]
    """Its words, without the variables in front."""
    setup: tuple[str, ...]
    """Those variables, and the earlier commands that set its environment, as they were typed."""
    folder: str
    """Where it runs: relative to the checkout, if it is within."""
    checkout: str
    has_moved: bool
    """Whether a `cd` in the line led there."""
    upstream: tuple[str, ...]
    """The command that is piped into it."""
    is_piped: bool
    """Whether its own output goes down a pipe that hides its status."""
    is_guarded: bool
    """Whether the line provides for its failure, or may not run it at all."""
    is_status_hidden: bool
    """Whether the line goes on if it fails, other than down a pipe."""

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(word.value for word in self.typed)

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.typed)

    def with_setup(self, folder: str = "") -> str:
        """Return a line that runs this part alone, after a `cd` if a folder is given."""
        commands = [f"cd {shlex.quote(folder)}"] * bool(folder)
        commands += [text for text in self.setup if not is_assignment(text)]
        return " && ".join([*commands, " ".join([*filter(is_assignment, self.setup), self.text])])


def parts_of(line: str, cwd: str, checkout: str) -> list[Part]:
    """Return the parts of a line. A script, a here-document or bad syntax gives none."""
    simples = () if re.search(_HERE_DOCUMENT, line) else parse_command_line(line)
    parts: list[Part] = []
    for number, simple in enumerate(simples if len(simples) <= _MAX_PARTS else ()):
        earlier = [other for other in simples[:number] if _reaches(other, simple)]
        moves = [other.words[-1] for other in earlier if _is_move(other)]
        typed = tuple(dropwhile(lambda word: is_assignment(word.value), simple.typed))
        variables = (word.text for word in simple.typed[: len(simple.typed) - len(typed)])
        setup = [*filter(_is_setup, map(_text, earlier)), *variables]
        following = [later.after for later in simples[number + 1 :]]
        part = Part(
            simple=simple,
            number=number,
            typed=typed,
            setup=tuple(text for text in setup if not is_idle_variable(text)),
            folder=_folder(cwd, moves, checkout),
            checkout=checkout,
            has_moved=bool(moves),
            upstream=simples[number - 1].words if number and simple.after in _PIPES else (),
            is_piped=not any("pipefail" in other.words for other in earlier)
            and any(operator in _PIPES for operator in following[:1]),
            is_guarded=simple.is_conditional or "||" in {simple.after, *following},
            is_status_hidden=not {"&&", *_PIPES}.issuperset(following),
        )
        parts += [part] if typed else []
    return parts


def _reaches(earlier: SimpleCommand, later: SimpleCommand) -> bool:
    """Whether a command's effect on the shell lasts until another: a subshell's ends with it."""
    return earlier.subshells == later.subshells[: len(earlier.subshells)]


def _is_move(simple: SimpleCommand) -> bool:
    return simple.program in ("cd", "pushd") and len(simple.words) > 1


def _is_setup(text: str) -> bool:
    return bool(re.match(_SETUP, text))


def _text(simple: SimpleCommand) -> str:
    return " ".join(word.text for word in simple.typed)


def _folder(cwd: str, moves: list[str], checkout: str) -> str:
    folder = Path(stored_path(cwd), *(os.path.expanduser(stored_path(move)) for move in moves))
    folder, top = Path(os.path.realpath(folder)), stored_path(checkout)
    return replace_surrogates(
        str(folder.relative_to(top) if folder.is_relative_to(top) else folder)
    )
