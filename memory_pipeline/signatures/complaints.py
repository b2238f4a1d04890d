"""Read an output for signs that a command was wrong as typed, and for the word that was wrong."""

import re
from collections.abc import Iterable

_FIRST_LINES, _LAST_LINES, _LINE_LENGTH = 200, 20, 300
_REJECTION = r"""(?ix)
    (?:unknown|unrecogni[sz]ed|invalid|illegal|unexpected|unsupported|bad|no\ such)
        \ (?:\w+\ )?(?:option|flag|arg(?:ument)?|(?:sub-?)?command|switch|parameter|choice|field
            |predicate|primary|task|target|script|recipe)s?\b
  | (?:option|flag|argument|switch|command|script|task|recipe)\ \S+\ (?:is\ |was\ )?
        (?:not\ (?:found|recogni[sz]ed|supported|allowed|expected)|unknown|ambiguous|requires)
  | flag\ provided\ but\ not\ defined | is\ not\ an?\ \S+\ command | missing\ script
  | script\ not\ found | no\ rule\ to\ make\ target | no\ task\  | not\ contain\ recipe
  | accepts\ (?:at\ most\ )?\d+\ arg | which\ wasn't\ expected | paths\ must\ precede
  | ^sed:\ .*(?:extra\ characters|undefined\ label|expects|expected|unterminated)
"""
# Shells name the program after their complaint, or before it.
_NOT_RUNNABLE = (
    r"(?im)(?:command not found|no such file or directory|permission denied): (\S+)$",
    r"""(?im)(?<!\S)['"‘]?([^\s'"‘’]+)['"’]?"""
    r"(?:: (?:(?:command )?not found$|no such file|permission denied)| is not recognized as)",
)
_SHELL_SYNTAX = r"(?i)no matches found|bad pattern|event not found|bad substitution"
_OUT_OF_ORDER = r"(?i)deprecated|no longer supported|not logged in|cannot connect|not running"
_USAGE = r"(?i)\s*usage:"


class Complaints:
    """The lines in which a shell or a program refuses a command, before doing any work."""

    def __init__(self, output: str) -> None:
        self.output = output
        lines = output.split("\n")
        lines = [line[:_LINE_LENGTH] for line in (*lines[:_FIRST_LINES], *lines[-_LAST_LINES:])]
        refusals = _matching(_REJECTION, lines)
        self.speakers = {line.partition(": ")[0] for line in refusals}
        self.rejections = [re.sub(r"^[\w./-]+: ", "", line) for line in refusals]
        text = "\n".join(lines)
        self.not_runnable = {name for form in _NOT_RUNNABLE for name in re.findall(form, text)}
        self.shell_syntax = _matching(_SHELL_SYNTAX, lines)
        self.is_out_of_order = bool(_matching(_OUT_OF_ORDER, lines[:3]))
        self.usage = [line for line in lines if re.match(_USAGE, line)]

    def rejects(self, word: str) -> bool:
        """Whether a flag or a subcommand is named as unknown."""
        return is_named(word, self.rejections)

    def cannot_run(self, program: str) -> bool:
        return program in self.not_runnable

    def cannot_expand(self, word: str) -> bool:
        return any(word in line for line in self.shell_syntax) and not word.isalnum()

    def mangled_in(self, word: str) -> str:
        """Return an operator of an argument that the error quotes with a backslash before it."""
        operators = dict.fromkeys(re.findall(r"(?<![\\!=])!=*", word))
        return next((text for text in operators if f"\\{text}" in self.output), "")

    def shows_usage_of(self, program: str) -> bool:
        return is_named(program.rpartition("/")[2], self.usage)


def is_named(word: str, lines: Iterable[str]) -> bool:
    """Whether a line has the word whole. A flag may be there without its dashes or its value."""
    forms = [re.escape(word)] if word.strip("-") else []
    if forms and word.startswith("-"):
        name = word.partition("=")[0]
        bare = re.escape(name.lstrip("-"))
        forms += [re.escape(name), rf"-{bare}", rf"(?<=['\"`‘]){bare}(?=['\"`’])"]
        if re.fullmatch(r"-[A-Za-z]{1,5}", name):  # Each letter is a flag.
            forms.append(rf"(?:(?<=-- )|(?<=-- ')|(?<=[ '\"`]-))[{name[1:]}]")
    pattern = rf"(?<![\w/.-])(?:{'|'.join(forms)})(?![\w/-]|[.:]\w)"
    return bool(forms) and any(re.search(pattern, line) for line in lines)


def _matching(pattern: str, lines: Iterable[str]) -> list[str]:
    return list(filter(re.compile(pattern).search, lines))
