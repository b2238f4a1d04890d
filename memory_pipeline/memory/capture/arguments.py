"""Tell a command's words apart: its head, its flags and operands, and what selects its work."""

import re
from collections.abc import Sequence

from memory_pipeline.system.text import word_set

_NO_SUBCOMMANDS = word_set(
    """awk base64 black cat cd chmod cp curl cut date diff du echo egrep eslint fd find flake8 grep
    head jest jq ln ls mkdir mocha mv mypy od prettier ps pylint pyright pytest rg rm rspec sed sort
    stat tail tar touch tr tree tsc wc which xargs yq"""
)
_TWO_SUBCOMMANDS = word_set("aws az gcloud gh glab")
_GROUPS = word_set("compose exec mod pip run run-script tool x")
_INTERPRETER = r"python[\d.]*|node|ruby|perl|php|(?:ba|z)?sh"
_SELECTOR = r"""(?x)
    -(?:[kmtgp]|run|skip|short|list|Dtest)(?:=.*)?
  | --(?:grep|filter|lf|last-failed|ff|deselect|only|exclude|skip|ignore|tests?|lib|bins?|package
      |test-?[nN]ame-?[pP]attern|testPathPatterns?|changed|onlyChanged|select|spec)(?:=.*)?
  | (?:export\ )?(?:\w*(?:ADDOPTS|FILTER|GREP|TESTS?|SPEC)|SKIP\w*)=.*
"""


def head_of(words: Sequence[str]) -> tuple[str, ...]:
    """Return the words that say what a command does: its program, and its subcommands or script."""
    head, name = [words[0]], words[0].rpartition("/")[2]
    if re.fullmatch(_INTERPRETER, name):
        return tuple(words[: 3 if words[1:2] == ("-m",) else 2])
    for word in () if name in _NO_SUBCOMMANDS else words[1:]:
        is_expected = len(head) == 1 or head[-1] in _GROUPS
        is_expected = is_expected or (len(head) == 2 and name in _TWO_SUBCOMMANDS)
        if not (is_expected and re.fullmatch(r"[a-z][\w:-]*", word)):
            break
        head.append(word)
    return tuple(head)


def is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))


def operands_of(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(word for word in words if not word.startswith("-"))


def is_selector(word: str) -> bool:
    """Whether a flag or a variable makes a command do only a part of its work."""
    return bool(re.fullmatch(_SELECTOR, word))
