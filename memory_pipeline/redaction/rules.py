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


_KEY_KINDS = "api|app|access|secret|private|signing|encryption|account|license|master|auth"
_NAME = (
    rf"(?i:(?=[acelmpst_.-])(?:(?:{_KEY_KINDS})\\?[_ -]?key(?:_base)?"
    r"|pass(?:word|wd|phrase)|[_.-]pass|(?<![a-z])pwd|(?-i:\bPASS(?==))|secret|token|credentials?)"
    r"(?:_?v?\d{1,2}|_(?:prod|dev|staging|test|live))?)(?![A-Za-z])"
)
_NAME_WORDS = ("key", "pass", "pwd", "secret", "token", "credential")
_ASSIGN = r"""(?:\\?["']|[`*]{1,2})?\]?[ \t]{0,40}(?::=|=>|[=:](?![=:]))(?:\*\*)?[ \t]{0,40}"""
_QUOTED = r"""\\?(?P<quote>["'`])(?P<secret>(?:\\(?!["']\s*[,}]).|[^\\\n]){1,4000}?)\\?(?P=quote)"""
_BARE = r"""(?P<secret>[^\s"'`]{1,4000})"""
# After `name:` or `name =`, words and code are more common than secrets. A secret there has a
# digit or a symbol in it, and is not a call, an index or a quantity.
_ODD_WORD = (
    r"""(?=[^\s"'`]{0,200}[\d!@#%^&+])(?![\d.,]{1,5}\s)"""
    r"""(?![\w.:!&-]{0,200}[(\[](?:["'`]|\s|$|[^\n]{0,200}[)\]]))(?P<secret>[^\s"'`]{4,4000}+)"""
)
_LONG_WORD = r"(?P<secret>(?=[A-Za-z]{0,40}[a-z][A-Z]{2})[A-Za-z]{16,4000}+)(?![\w(\[.])"
# Where the name is weaker evidence, the value must mix letters and digits.
_MIXED = (
    r"""["'`]?(?=[^\s\d]{0,200}\d)(?=\S{0,200}[A-Za-z])"""
    r"""(?P<secret>[^\s"'`|()\[\]<>]{7,4000}+)(?![(\[<])"""
)
_ABOUT_A_SECRET = "FILE|PATH|DIR|UR[LI]|END|NAME|ID|ARN|TYPE|HEADER|TTL|EXP|TIME|LIFE|LEN|ALG|VERS"
_ARGUMENT = rf"""["']?(?!-){_BARE}"""
_ECHO = r"""\b(?:echo|printf) (?:-n )?["']?"""
_READS_A_PASSWORD = r"(?:sudo -S|--password-stdin|passwd\b)"

RULES = (
    Rule(
        ("private key",),
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:(?!-----)[\s\S]){0,16000}+-----END [A-Z ]{1,40}-----|(?:\s{1,40}[\w+/=]{16,})*))",
    ),
    Rule(("://",), r"://[^\s/:]{0,200}:(?!\d{1,5}[/?#])(?P<secret>[^\s/]{1,300})@[\w\[]"),
    Rule(("://",), r"://[^\s/:\[]{1,200}:(?!\d{1,5}[/?#])(?P<secret>[\w+/=%!.-]{1,300})@[\w\[]"),
    Rule(("@tcp(", "@unix("), r"\w:(?P<secret>[^\s:]{1,300})@(?:tcp|unix)\("),
    Rule(
        ("?key=", "&key=", "&sig="), r"[?&](?:key|sig)=(?=[^\s\d]{0,99}\d)(?P<secret>[\w%-]{16,})"
    ),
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
        ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "hf_", "npm_", "\\_"),
        r"\b(?P<secret>(?:gh[pousr]|hf|npm)\\?_[A-Za-z0-9]{30,}|github\\?_pat[\w\\]{22,})",
    ),
    Rule(("glpat-", "xox", "pypi-"), r"\b(?P<secret>(?:glpat-|xox[a-z]-|pypi-AgE)[\w.-]{16,}\w)"),
    Rule(("akia", "asia", "aiza"), r"\b(?P<secret>A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35})"),
    Rule(("sg.", "ya29.", "hvs."), r"\b(?P<secret>(?:SG\.[\w-]{16,99}|ya29|hvs)\.[\w.-]{16,}\w)"),
    Rule(("fm2_",), r"\b(?P<secret>fm2_[\w+/=,-]{16,})"),
    Rule(("pmn_", "pmn\\_"), r"(?P<secret>pmn\\?_[0-9a-f]{16,})"),
    Rule(("hooks.slack.com",), r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,})"),
    Rule(("login",), rf"\blogin +\S{{1,200}}\s{{1,40}}password +{_ODD_WORD}"),
    Rule(("cookie:",), r"(?i:cookie): +[\w.-]{1,100}=(?P<secret>[\w%+/=.:-]{16,})"),
    Rule(("_key",), rf"[A-Z]_KEY ?= ?(?=[\"']?[\w.+/=-]{{16}}){_MIXED}"),
    Rule(
        ("token_", "password_", "secret_", "key_"),
        rf"(?:TOKEN|PASSWORD|SECRET|API_KEY)(?:_(?!{_ABOUT_A_SECRET})[A-Z\d]{{1,20}}){{1,4}}"
        rf"{_ASSIGN}{_MIXED}",
    ),
    Rule(("--",), rf"""--[\w-]{{0,30}}{_NAME} +["']?(?!-){_ODD_WORD}"""),
    Rule(("password is", "password was"), rf"""(?i:password (?:is|was)) +["'`]?{_ODD_WORD}"""),
    Rule(("curl",), rf"""curl\b[^\n]{{0,300}}? (?:-u|--user) +["']?[^\s:]{{1,200}}:{_BARE}"""),
    Rule(("mysql",), rf"""mysql\w{{0,5}} [^\n]{{0,200}}?(?<= )-p["']?{_BARE}"""),
    Rule(("login", "sshpass"), rf"(?:\w login|sshpass)\b[^\n|;&]{{0,200}}? -p +{_ARGUMENT}"),
    Rule((" set ",), rf"config set [^\s=]{{0,200}}?{_NAME} +{_MIXED}"),
    Rule(
        ("sudo", "stdin", "passwd"),
        rf"{_ECHO}{_BARE}[^\n|]{{0,9}}\|[^\n|;&]{{0,200}}{_READS_A_PASSWORD}",
    ),
    Rule(
        (".env",), rf"{_ECHO}(?:export )?\w{{1,80}}=[\"']?{_BARE}[\"' ]{{1,4}}>>? ?\S{{0,200}}\.env"
    ),
    Rule(
        (".env",),
        r"(?s)(?:\.env[\w.-]{0,30} *<<|<<(?=[^\n]{0,200}\.env))-? *['\"]?(\w{1,30})[^\n]{0,200}\n"
        r"(?P<secret>.{1,4000}?)\n\1",
    ),
    Rule(("redis-cli",), rf"redis-cli\b[^\n|;&]{{0,200}}? -a +{_ARGUMENT}"),
    Rule(("identified",), rf"(?i:identified (?:with \w{{1,40}} )?by) +{_QUOTED}"),
    Rule(("password '",), rf"(?:PASSWORD|(?i:(?:with|encrypted|login) password)) (?='){_QUOTED}"),
    Rule(("env ", "set "), rf"\b(?:ENV|set(?: -\w{{1,4}})?) [\w.]{{0,60}}?{_NAME} +{_MIXED}"),
)

# What may follow a name such as `password` or `API_KEY`.
NAMED_VALUES = (
    rf"{_ASSIGN}{_QUOTED}",
    rf"{_ASSIGN}{_ODD_WORD}",
    rf"{_ASSIGN}{_LONG_WORD}",
    rf"=(?![\w.]{{1,200}}[(\[,)]|=){_BARE}",
    rf"(?<=[A-Z])=(?![\w.]{{1,200}}[(\[]|=){_BARE}",
    r"""(?m): +(?![A-Z]\w{1,99}\.)(?P<secret>[A-Za-z_.-]{7,200}[A-Za-z])(?=["']| *$)""",
    rf"(?m)(?i:(?<=password)|(?<=passwd)){_ASSIGN}(?P<secret>[A-Za-z-]{{4,200}})[ \t]*$",
    r">(?P<secret>[^<\s]{1,4000})</",
    rf"(?i:: ?&?(?:secret)?str(?:ing)?|\s{{1,9}}string) ?= ?{_QUOTED}",
    rf"""["'], ?(?=["'][^\s"']{{1,4000}}["']\)){_MIXED}""",
    rf"""["']?,?\s{{1,80}}["']?value["']?: {{1,9}}{_ARGUMENT}""",
    rf"(?m){_ASSIGN}(?:[>|]-?|\\)?\n[ \t]{{0,40}}{_MIXED}(?<!:)[\"'`]?$",
    rf"[`*]{{0,2}} {{0,40}}\| {{1,40}}{_MIXED}`? {{0,40}}\|",
    rf"(?: \([^()\n]{{1,40}}\)| (?:for|of)(?: [\w.-]{{1,40}}){{1,3}})(?:{_ASSIGN}| is ){_MIXED}",
    rf" (?:is|was):? (?![A-Za-z]{{1,9}}-?\d{{1,3}}(?:-[a-z]{{1,20}})?[.,]?(?!\S)){_MIXED}",
)

# A name that follows one of these is of something else: a parser's token, or a reference.
_OTHER_SENSE = r"(?i)(?:\b(?:pad|[be]os|unk|sep|cls|mask)_|(?:unexpected|unrecognized) |existing)\Z"

# Where a secret would stand, these say where to get it, or what kind of thing it is.
_PLACEHOLDER = r"""(?ix)
    \$[({] | \$(?-i:[A-Z_][A-Z_\d]*|[a-z_]+\d?|[a-z]+(?:[A-Z][a-z]+)+)\b(?![!@#%^&+])
    | (?:\{[{\w.]|<|%[(s]|\#\{|\[redacted|\.\.\.|\u2026|\\$)
    | (?:\*+|x+|-+|\W{1,3})$ | (?:your|my)[_-][a-z_-]+$ | (?:process\.env|os\.environ|secrets\.)\b
    | (?:true|false|null|none|nil|undefined|str|string|text|required|optional)\W?$
    | (?:include|omit|same-origin|inherit|unexpected|expired|invalid|missing)\W?$
    | (?:password|token|secret|api_?key)\W?$
    | (?-i:(?:~|\.{1,2}|/[a-z]{1,12}|/Users)(?:/[A-Za-z_.-]{1,40}\d{0,5})+(?:\.\w{1,5})?/?)$
    | https?://[\w.:-]+(?:/[a-z_.-]{0,40}\d{0,4})*$
    """


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _matches(text):
        if match and not is_placeholder(match["secret"]):
            yield match.span("secret")


def is_placeholder(value: str) -> bool:
    return re.match(_PLACEHOLDER, value) is not None


def _matches(text: str) -> Iterator[re.Match[str] | None]:
    lowered = text.lower()
    for rule in RULES:
        if any(keyword in lowered for keyword in rule.keywords):
            yield from re.finditer(rule.pattern, text)
    for name in re.finditer(_NAME, text) if any(word in lowered for word in _NAME_WORDS) else ():
        if not re.compile(_OTHER_SENSE).search(text, max(name.start() - 16, 0), name.start()):
            yield from (re.compile(value).match(text, name.end()) for value in NAMED_VALUES)
