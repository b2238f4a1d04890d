"""Classification of errors: environment problems, faults in the code, and command usage errors."""

import re
from collections.abc import Iterable
from typing import Literal

Category = Literal[
    "unformatted", "dependency", "service", "schema", "permission", "behind", "outdated", "missing"
]

UNFORMATTED = r"""(?ix)
    formatter\ would | would\ (?:be\ )?reformat | code\ style\ issues | formatting\ issues
  | (?:not|un-?|incorrectly)\ ?(?:(?:properly|correctly)\ )?(?:formatted|`?gofmt)
  | imports?\b.{0,30}(?:not|un-?|incorrectly)\ ?sorted | needs?\ formatting
"""
"""A formatter's message. Its fix is the same whatever code it goes on to quote."""

_PATTERNS: dict[Category, str] = {
    "unformatted": rf"{UNFORMATTED} | \[\*\] | ^diff\ in\  | prettier/prettier",
    "dependency": r"""(?ix)
        no\ module\ named | (?:module|package)\ ?not\ ?found | command\ not\ found | :\ not\ found
      | (?:cannot|can't|could\ not|couldn't|failed\ to|unable\ to)\ (?:find|locate|load|resolve)
            \ (?:such\ file|module|package|import|gem|dependenc|crate|\S+\.pm|-l)
      | not\ installed | no\ required\ module | go\.(?:mod|sum) | lock\ ?file | ERESOLVE
      | shared\ (?:object|librar) | \.h:\ no\ such\ file | (?:executable|binary)\ doesn't\ exist
      | undefined\ (?:reference|symbol)""",
    "service": r"""(?ix)
        connection\ (?:was\ )?refused | ECONNREFUSED | (?:not|n't|cannot|failed\ to)\ connect
      | not\ running | daemon\ running | can't\ reach""",
    "schema": r"""(?ix)
        no\ such\ (?:table|column) | (?:relation|column|database|table)\ \S+\ does\ not\ exist
      | migration""",
    "permission": r"(?i)permission denied|EACCES|not executable|not permitted|not trusted",
    "behind": r"(?i)\[rejected\]|non-fast-forward|fetch first|is behind",
    "outdated": r"(?i)out.of.date|outdated|\bstale\b|not up.to.date|out of sync|regenerate",
    "missing": r"""(?ix)
        no\ such\ file | ENOENT | not\ ?found(?!\ in\ (?:this\ scope|`))
      | (?:not|n't)\ exist(?!\ [io]n\ type)
      | cannot\ find\ (?!name|symbol|value|function|type|macro)
      | could\ not\ find | can't\ open | not\ a\ git\ repo | missing\ script | no\ rule\ to\ make
      | no\ (?:\S+\ ){1,3}(?:found|files) | did\ not\ match\ any | no\ matching\ distribution
      | (?:is\ not|must\ be)\ set | environment\ variable | unbound\ variable
      | (?-i:KeyError:\ '[A-Z_]+')""",
}
_ASSERTION = r"(?i)\bassert|\bexpect(?:ed|\()|\bwant(?:ed)?\b.*\bgot\b|\bgot\b.*\bwant|\bshould\b"
_TEST_RUN = (
    r"(?m)^\W*(?:--- FAIL|FAILED\b|\(fail\)|not ok )|\b[1-9]\d* (?:failed|failing|fail)\b|^E  "
)
_DIAGNOSTIC = r"""(?mx)
    ^(?:\[\S+\])?\W*(?:at\ )?[^\s:(]+\.\w+(?::\d+(?::\d+)?:?|\(\d+,\d+\):|:\[\d+,\d+\])(?:\ |$)
  | ^\s+\d+:\d+\s+(?:error|warning)\b"""
_SLIP = r"""(?x)
    \b(?:Name|Syntax|Indentation|UnboundLocal|Reference|Index|ZeroDivision|Recursion)Error
  | NoneType | of\ (?:undefined|null) | nil\ pointer | NullPointer | \bCONFLICT\b"""
_VERDICT = r"""(?ix)
    violation | vulnerabilit | checkstyle | \blint | (?:pre-\w+|husky)\b.*(?:hook|script)
  | hook\ declined | protected\ branch | threshold | \bpolicy\b | warnings?\ (?:as|being\ treated)
  | deny\(warnings | certificate | -D\ warnings"""
_TRANSIENT = r"""(?ix)
    ECONNRESET | ETIMEDOUT | EAI_AGAIN | connection\ reset | timed\ out | rate\ limit | \b50[234]\b
  | temporar | network\ (?:error|is\ unreachable)"""


def categories_of(summary: str) -> set[Category]:
    """Return the kinds of environment problem that an error's summary suggests."""
    return {name for name, pattern in _PATTERNS.items() if re.search(pattern, summary)}


def is_red_test(summary: str, evidence: str) -> bool:
    """Return whether a test failed, with no sign that the environment is to blame."""
    has_failed = re.search(_TEST_RUN, evidence) or re.search(r"(?i)\bassert", summary)
    return bool(has_failed) and (is_assertion(summary) or not categories_of(summary))


def is_verdict(evidence: str) -> bool:
    """Return whether an output is a rejection by a linter, a hook or a policy."""
    lines = (line for line in evidence.split("\n") if not re.match(r"\s*(?:\[\S+\] )?[$>] ", line))
    return any(re.search(_VERDICT, line) for line in lines)


def is_transient(summary: str) -> bool:
    """Return whether an error may go away on a retry, as a timeout may."""
    return bool(re.search(_TRANSIENT, summary))


def is_assertion(summary: str) -> bool:
    return bool(re.search(_ASSERTION, summary))


def is_about_own_code(summary: str, evidence: str) -> bool:
    """Return whether an error is a failed test, a coding slip, or a compiler or lint message."""
    is_diagnostic = re.search(_DIAGNOSTIC, evidence) or re.search(_SLIP, summary)
    return is_red_test(summary, evidence) or bool(is_diagnostic and not categories_of(summary))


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


class UsageErrors:
    """The lines of an output in which a shell or a program rejects the command as typed."""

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
        """Return whether the output names a flag or a subcommand as unknown."""
        return is_named(word, self.rejections)

    def cannot_run(self, program: str) -> bool:
        return program in self.not_runnable

    def cannot_expand(self, word: str) -> bool:
        return any(word in line for line in self.shell_syntax) and not word.isalnum()

    def mangled_in(self, word: str) -> str:
        """Return an argument's `!` or `!=` if the output shows it after a backslash, or else ""."""
        operators = dict.fromkeys(re.findall(r"(?<![\\!=])!=*", word))
        return next((text for text in operators if f"\\{text}" in self.output), "")

    def shows_usage_of(self, program: str) -> bool:
        return is_named(program.rpartition("/")[2], self.usage)


def is_named(word: str, lines: Iterable[str]) -> bool:
    """Return whether a line contains `word` whole. A flag may appear without dashes or value."""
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
