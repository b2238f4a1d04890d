"""Read a shell command line: which programs it runs, and which of them is the point of it."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memory_pipeline.records.text import word_set

_TOKEN = r"""(?xs)\s*?(?:(?P<comment>(?<!\S)\#[^\n]*)|(?P<operator>&&|\|\||\|&?|[;\n()]|&(?!>))
    |(?P<redirect>(?:\d|&)?(?:>>?|<<?-?<?)(?:&[\d-])?)
    |(?P<word>(?:\$\((?:[^()]|\([^()]*\))*\)|'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()<>])+))"""
_HERE_DOCUMENT = r"""<<-? *['"]?(\w+)"""
_QUOTING = r"""(?s)'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)"""
_ASSIGNMENT = r"[A-Za-z_]\w*="
_DEEPEST, _MOST_INHERITED = 20, 20
_SHELLS = "sh", "bash", "zsh", "dash"
# These run the rest of the line, and change nothing about it.
_PREFIXES = word_set(
    "! { command do elif else env exec if nice nohup stdbuf then time timeout until while xargs"
)
# These run a program in an environment of their own.
_RUNNERS = (
    *((manager, "run") for manager in ("uv", "poetry", "pipenv", "pdm", "hatch", "pipx")),
    *((manager, "exec") for manager in ("bundle", "pnpm", "npm")),
    *(("pnpm", "dlx"), ("npx",), ("uvx",), ("sudo",)),
)
_RUNNER_OPTIONS = word_set("--with --python --extra --group --package --project --from -p -u")


class Simple(NamedTuple):
    """One program with its arguments."""

    words: tuple[str, ...]
    variables: tuple[str, ...] = ()
    """The assignments in front of it."""
    writes: tuple[str, ...] = ()
    """The files that its output is sent to."""
    after: str = ""
    """The operator between it and the one before."""
    appends: bool = False
    document: str | None = None
    """The text of its here-document."""
    is_in_background: bool = False
    subshells: tuple[int, ...] = ()
    """Where each of the outermost brackets around it opens."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""


def parse(command: str) -> list[Simple]:
    """The simple commands of a line, also from inside `bash -c`. Nothing is expanded or run."""
    parsed: list[Simple] = []
    command, documents = _without_documents(command)
    for simple in _split(command.replace("\\\n", " "), iter(documents)):
        words = simple.words
        if simple.program in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[-2]):
            for number, inner in enumerate(parse(words[-1])):
                variables = (*simple.variables[-_MOST_INHERITED:], *inner.variables)
                parsed.append(
                    inner._replace(
                        variables=variables, after=inner.after if number else simple.after
                    )
                )
        else:
            parsed.append(simple)
    return parsed


def without_launcher(words: Sequence[str]) -> tuple[str, ...]:
    """A command without what only launches it: `uv run python -m pytest -q` is `pytest -q`."""
    at, last = 0, tuple[str, ...]()
    while runner := _runner_at(words, at):
        at, last = at + len(runner), runner
        while at < len(words) and words[at].startswith("-"):
            at += 2 if words[at] in _RUNNER_OPTIONS else 1
    rest = _called(words[at:]) or last
    if len(rest) > 2 and re.fullmatch(r"(?:python|pypy)[\d.]*", rest[0]) and rest[1] == "-m":
        return rest[2:]
    return rest


def _runner_at(words: Sequence[str], at: int) -> tuple[str, ...] | None:
    opening = _called(words[at : at + 2])
    return next((runner for runner in _RUNNERS if opening[: len(runner)] == runner), None)


def _called(words: Sequence[str]) -> tuple[str, ...]:
    """With the program's name in place of its path."""
    return (words[0].rpartition("/")[2], *words[1:]) if words else ()


def _without_documents(command: str) -> tuple[str, list[str]]:
    """A command without the texts of its here-documents, and those texts."""
    lines, places = command.split("\n"), defaultdict[str, list[int]](list)
    for at, line in enumerate(lines):
        places[line.strip()].append(at)
    kept, documents, at = [], [], 0
    while at < len(lines):
        kept.append(lines[at])
        for ends in (places[word] for word in re.findall(_HERE_DOCUMENT, lines[at])):
            if ends and ends[-1] > at:
                start, at = at + 1, ends[bisect(ends, at)]
                documents.append("\n".join(lines[start:at]).rstrip("\n"))
                break
        at += 1
    return "\n".join(kept), documents


def _split(command: str, documents: Iterator[str]) -> Iterator[Simple]:
    words: list[str] = []
    writes: list[str] = []
    after = redirect = redirects = ""
    subshells: list[int] = []
    for token in re.finditer(_TOKEN, f"{command}\n"):
        if token["operator"]:
            if words:
                yield _simple(words, writes, after)._replace(
                    appends=">>" in redirects,
                    document=next(documents, "") if "<<" in redirects.split() else None,
                    is_in_background=token["operator"] == "&",
                    subshells=tuple(subshells[:_DEEPEST]),
                )
            if token["operator"] == "(":
                subshells.append(token.end())
            elif token["operator"] == ")":
                del subshells[-1:]
            if words or token["operator"] not in "()\n":
                after = token["operator"]
            words, writes, redirect, redirects = [], [], "", ""
        elif token["redirect"]:
            redirect = "" if "&" in token["redirect"][1:] else token["redirect"]
            redirects += f" {redirect.rstrip('-')}"
        elif token["word"]:
            word = re.sub(_QUOTING, _unquoted, token["word"])
            if not redirect:
                words.append(word)
            elif ">" in redirect and not word.startswith("/dev/"):
                writes.append(word)
            redirect = ""


def _unquoted(quoted: re.Match[str]) -> str:
    return quoted[1] or re.sub(r'\\(["\\$`])', r"\1", quoted[2] or "") or quoted[3] or ""


def _simple(words: list[str], writes: list[str], after: str) -> Simple:
    variables, at, in_prefix = [], 0, False
    while at < len(words):
        word = words[at]
        if re.match(_ASSIGNMENT, word):
            variables.append(word)
        elif word in _PREFIXES and words[at + 1 : at + 2] not in ([], ["-v"], ["-u"]):
            in_prefix = True
        elif not (in_prefix and re.fullmatch(r"-.*|[\d.]+[smh]?|\{\}", word)):
            break
        at += 1
    return Simple(tuple(words[at:]), tuple(variables), tuple(writes), after)
