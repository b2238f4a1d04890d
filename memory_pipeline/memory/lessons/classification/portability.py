"""Decide whether a lesson applies in other projects: it is about a tool or the machine.

A lesson about a repository's own scripts and files stays in its project.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from memory_pipeline.domain.lessons import Correction
from memory_pipeline.memory.capture.command_roles import head_of, is_flag
from memory_pipeline.redaction import MARK
from memory_pipeline.signatures.command_line_parser import parse_command_line, without_launcher
from memory_pipeline.system.text import word_set

# Commands that run tasks or scripts defined by the repository.
_TASK_RUNNER = r"""(?x)
    (?:make|just|task|rake|tox|nox|invoke|gradlew?|mvnw?|docker[ -]compose|(?:ba|z)?sh|source|cd)\b
  | (?:npm|pnpm|yarn|bun|deno|mise|composer|hatch|pdm)
        \ (?!(?:install|i|ci|add|rebuild|cache|config|trust|audit|ls|list|view|why)\b)\w
  | (?:python[\d.]*|node|ruby|php|perl)\ [\w/.-]+\.\w+ | \.\ """
_PROJECT_TOOLS = word_set(
    "biome black eslint flake8 jest mocha mypy prettier pylint pytest rspec ruff tsc vite vitest"
)
_SYSTEM_PATH = (
    r"(?:^|[=:\s\"'])(?:/(?:usr|opt|bin|etc|var|dev|Library|Applications)|~/\.|\$HOME/\.)\S*"
)
_PATH_OR_ADDRESS = r"/|\w\.[A-Za-z]\w{0,4}\b(?<!\.js)|(?<!\S)\.\w"
_INSTALLS = r"(?:install|add|get|i) (?:-\w+ )*[@\w][\w@/.=<>~'\[\] -]*$"


def is_portable_correction(correction: Correction) -> bool:
    """Return whether a correction is for something a program or shell would reject anywhere."""
    c = correction
    if not c.is_explained or c.new_folder or c.kept or c.needs_absolute_path:
        return False
    variables = [text.removeprefix("export ") for text in c.setup]
    if not all(re.search(_SYSTEM_PATH, text) and "=" in text for text in variables):
        return False
    is_unwrapped = len(c.head) > len(c.new_head)
    is_launched = len(c.new_head) > len(c.head) and c.new_head[-len(c.head) :] == c.head
    is_own_task = re.match(_TASK_RUNNER, " ".join(c.head)) and not is_unwrapped
    words = [*c.head, *c.new_head, *c.removed, *c.added]
    has_own_value = c.is_addition and not all(is_flag(word) and "=" not in word for word in c.added)
    return not (is_launched or is_own_task or has_own_value or _has_local_name(words))


def is_machine_wide(correction: Correction) -> bool:
    """Return whether a correction's wrong form fails regardless of a project's own setup."""
    is_projects_own = correction.head[0] in _PROJECT_TOOLS and not correction.locates_program
    return is_portable_correction(correction) and not (correction.is_addition or is_projects_own)


def are_portable_commands(commands: Iterable[str]) -> bool:
    """Return whether some commands use none of a repository's own scripts, tasks or files."""
    simples = (simple for command in commands for simple in parse_command_line(command))
    return all(_is_portable(simple.words) for simple in simples)


def files_needed(commands: Iterable[str]) -> list[str]:
    """Return the scripts, `cd` targets and `-r`, `-f` or `source` files that some commands name."""
    needed = []
    for command in commands:
        folder = "."
        for words in (simple.words for simple in parse_command_line(command) if simple.words):
            if words[0] == "cd":
                needed.append(folder := words[-1])
            elif words[0] != "rm":
                options = pairwise(words)
                inputs = [value for flag, value in options if flag in ("-r", "-f", "source", ".")]
                names = [words[0], *head_of(without_launcher(words))[1:], *inputs]
                needed += (f"{folder}/{name}" for name in names if re.search(r"[/.]", name))
    return needed


def _is_portable(words: Sequence[str]) -> bool:
    line = " ".join(without_launcher(words))
    if not words or re.match(_TASK_RUNNER, line) or words[0].startswith((".", "/")):
        return False
    if words[0] in ("export", "mkdir", "touch", "cp", "mv", "ln", "chmod", "createdb", "docker"):
        return words[0] == "export" and bool(re.search(_SYSTEM_PATH, line))
    is_package = re.search(_INSTALLS, line) and not re.search(r" -[re] | \.", line)
    return MARK not in line and bool(is_package or not _has_local_name(words))


def _has_local_name(words: Sequence[str]) -> bool:
    line = re.sub(_SYSTEM_PATH, "", " ".join(words))
    return MARK in line or bool(re.search(_PATH_OR_ADDRESS, line))
