"""The table of secrets that are known by their shape, or by the name that they are given.

Each pattern starts at a keyword and bounds its repetitions, so that time grows with the text's
length and no faster. The group `secret` is what gets replaced.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MARK = "[REDACTED]"


class Rule(NamedTuple):
    keywords: tuple[str, ...]
    """The pattern is compiled and run only if the text has one of these, in any case."""
    pattern: str


_KEY_KINDS = "api|access|secret|private|signing|encryption|account|license|master|auth"
_NAME = (
    rf"(?i:(?=[acelmpst_.-])(?:(?:{_KEY_KINDS})\\?[_ -]?key(?:_base)?"
    r"|pass(?:word|wd|phrase)|[_.-](?:pass|pwd)|secret|token|credentials?)"
    r"(?:_?\d{1,2}|_(?:prod|dev|staging|test|live))?)(?![A-Za-z])"
)
_ASSIGN = r"""(?:\\?["']|[`*]{1,2})?\]?[ \t]{0,40}(?::=|=>|[=:](?![=:]))(?:\*\*)?[ \t]{0,40}"""
_QUOTED = r"""\\?(?P<quote>["'`])(?P<secret>(?:\\(?!["']\s*[,}]).|[^\\\n]){1,4000}?)\\?(?P=quote)"""
_BARE = r"""(?P<secret>[^\s"'`]{1,4000})"""
# After `name:` or `name =`, words and code are more common than secrets. A secret there has a
# digit or a symbol in it, and is not a call, an index or a quantity.
_ODD_WORD = (
    r"""(?=[^\s"'`(\[]{0,200}[\d!@#%^&+])(?![\d.,]{1,5}\s)"""
    r"""(?P<secret>[^\s"'`(\[]{4,4000}+)(?![(\[])"""
)
_LONG_WORD = r"(?P<secret>(?=[A-Za-z]{0,40}[a-z][A-Z]{2})[A-Za-z]{16,4000}+)(?![\w(\[.])"

RULES = (
    Rule(
        ("private key",),
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:(?!-----)[\s\S]){0,16000}+-----END [A-Z ]{1,40}-----|(?:\s{1,40}[\w+/=]{16,})*))",
    ),
    Rule(("://",), r"://[^\s/:@]{0,200}:(?!\d{1,5}[/?#])(?P<secret>[^\s/]{1,300})@[\w\[]"),
    Rule(("://",), r"://[^\s/:@\[]{1,200}:(?!\d{1,5}[/?#])(?P<secret>[\w+/=%!-]{1,300})@[\w\[]"),
    Rule(("://",), r"://(?P<secret>[\w-]{20,300})@\w"),
    Rule(
        ("authorization",),
        rf"""(?i:authorization){_ASSIGN}["']?(?i:bearer|basic|token) +"""
        r"(?P<secret>[\w.~+/=-]{6,})",
    ),
    Rule(("bearer",), r"(?i:bearer) (?P<secret>(?=[^\s\d]{0,200}\d)[\w.~+/=-]{16,})"),
    Rule(("eyj",), r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"),
    Rule(("sk-",), r"(?<![\w-])(?P<secret>sk-(?=[\w-]{0,200}[\dA-Z])[\w-]{20,})"),
    Rule(("k_live_", "k_test_", "whsec_"), r"\b(?P<secret>(?:[rs]k_(?:live|test)|whsec)_\w{16,})"),
    Rule(
        ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "hf_", "npm_"),
        r"\b(?P<secret>(?:gh[pousr]|hf|npm)_[A-Za-z0-9]{30,}|github_pat_\w{22,})",
    ),
    Rule(("glpat-", "xox", "pypi-"), r"\b(?P<secret>(?:glpat-|xox[a-z]-|pypi-AgE)[\w.-]{16,}\w)"),
    Rule(("akia", "asia", "aiza"), r"\b(?P<secret>A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35})"),
    Rule(("sg.", "ya29.", "hvs."), r"\b(?P<secret>(?:SG\.[\w-]{16,99}|ya29|hvs)\.[\w.-]{16,}\w)"),
    Rule(("hooks.slack.com",), r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,})"),
    Rule(("login",), rf"\blogin +\S{{1,200}}\s{{1,40}}password +{_ODD_WORD}"),
    Rule(("cookie:",), r"(?i:cookie): +[\w.-]{1,100}=(?P<secret>[\w%+/=.:-]{16,})"),
    Rule(("_key=",), rf"[A-Z]_KEY=[\"']?(?=[\w.+/=-]{{16}})(?=[^\s\d]{{0,200}}\d){_BARE}"),
    Rule(("--",), rf"""--[\w-]{{0,30}}{_NAME} +["']?(?!-){_ODD_WORD}"""),
    Rule(("password is", "password was"), rf"""(?i:password (?:is|was)) +["'`]?{_ODD_WORD}"""),
    Rule(("curl",), rf"""curl\b[^\n]{{0,300}}? (?:-u|--user) +["']?[^\s:]{{1,200}}:{_BARE}"""),
    Rule(("mysql",), rf"""mysql\w{{0,5}} [^\n]{{0,200}}?(?<= )-p["']?{_BARE}"""),
)

# What may follow a name such as `password` or `API_KEY`.
NAMED_VALUES = (
    rf"{_ASSIGN}{_QUOTED}",
    rf"{_ASSIGN}{_ODD_WORD}",
    rf"{_ASSIGN}{_LONG_WORD}",
    rf"=(?![\w.]{{1,200}}[(\[,)]|=){_BARE}",
    rf"(?<=[A-Z])=(?![\w.]{{1,200}}[(\[]|=){_BARE}",
    r"""(?m): +(?P<secret>[A-Za-z_.-]{7,200}[A-Za-z])(?=["']| *$)""",
    rf"(?m)(?i:(?<=password)|(?<=passwd)){_ASSIGN}(?P<secret>[A-Za-z-]{{4,200}})[ \t]*$",
    r">(?P<secret>[^<\s]{1,4000})</",
)

# Where a secret would stand, these say where to get it, or what kind of thing it is.
_PLACEHOLDER = re.compile(
    r"""(?ix)
    \$[({] | \$[a-z_]+\d?\b(?![!@#%^&+]) | (?:\{[{\w.]|<|%[(s]|\#\{|\[redacted|\.\.\.|\u2026|\\$)
    | (?:\*+|x+|-+|\W{1,3})$ | (?:your|my)[_-][a-z_-]+$ | (?:process\.env|os\.environ|secrets)\b
    | (?:true|false|null|none|nil|undefined|str|string|text|required|optional)\W?$
    | (?:password|token|secret|api_?key)\W?$
    """
)


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _matches(text):
        if match and not is_placeholder(match["secret"]):
            yield match.span("secret")


def is_placeholder(value: str) -> bool:
    return _PLACEHOLDER.match(value) is not None


def _matches(text: str) -> Iterator[re.Match[str] | None]:
    lowered = text.lower()
    for rule in RULES:
        if any(keyword in lowered for keyword in rule.keywords):
            yield from re.finditer(rule.pattern, text)
    for name in re.finditer(_NAME, text):
        yield from (re.compile(value).match(text, name.end()) for value in NAMED_VALUES)
