"""The redaction rules: tables of the contexts in which secrets appear.

Each rule has the lowest `SecretRank` that a value needs in its context. A pattern's group `secret`
is what gets replaced. Repetitions that could backtrack are bounded, to keep matching linear.
"""

from typing import NamedTuple

from memory_pipeline.redaction.secret_values import JUDGED_LENGTH, SecretRank

QUOTE = r"""(?:\\{0,3}["'`])"""
ASSIGN = (
    rf"(?:{QUOTE}|\*\*?)?\]?[ \t]{{0,40}}(?::=|=>|\?=|[=:\uff1a](?![=:]))(?:\*\*)?[ \t]{{0,40}}"
)

# A bare value ends where the next pair of a query or a connection string starts.
BARE_CHARACTER = r"""(?:(?![;&,][A-Za-z][\w -]{0,24}=|\\+["'n]|</)[^\s"'`])"""
BARE = rf"(?![bfru]{{1,2}}[\"'])(?P<secret>{BARE_CHARACTER}{{1,{JUDGED_LENGTH}}}+)"
# After `=`, words in backticks are a command.
QUOTED = (
    r"""(?!(?<==)`\w{1,20} )(?:[bruN@]|\\{1,3})?(?P<quote>["'`])(?![,;)+]\s|\s)"""
    r"""(?P<secret>(?:\\(?!\\{0,2}["']\s{0,9}(?:[,}\]]|$)).|[^\\\n]){1,4000}?)\\{0,3}(?P=quote)"""
)
VALUE = rf"{QUOTE}?{BARE}"
ARGUMENT = rf"(?![-<>|&])(?:(?P<quote>[\"'])|{QUOTE})?" + (
    rf"(?P<secret>(?(quote)(?:(?!(?P=quote)).){{1,200}}|{BARE_CHARACTER}{{1,{JUDGED_LENGTH}}}+))"
)
"""One word of a command line, quoted or not."""
SAME_COMMAND = r"(?:[^\n|;&]|(?<=\\)\n){0,300}?"
LINE_END = r"""(?=[ \t\r]{0,80}(?:\n|\Z)|[ \t]{1,40}#)"""


class SecretRule(NamedTuple):
    """A pattern for a secret in a known format or context, such as a URL or a header."""

    keywords: str
    """Separated by `|`. The pattern runs only if the text contains one, ignoring case."""
    pattern: str
    min_rank: SecretRank = SecretRank.LABEL
    each: str = ""
    """An optional second pattern, which finds the secrets within the first one's group `block`."""


class ValueForm(NamedTuple):
    """A syntax in which a value follows a secret's name, such as `name=value`."""

    pattern: str
    min_rank: SecretRank
    min_rank_if_ambiguous: SecretRank = SecretRank.HASH
    """The minimum under a name such as `key` or `session`, which often labels something else."""
    before: str = ""
    """A pattern that must match immediately before the name."""


class Vicinity(NamedTuple):
    """A stretch of text around a cue word, in which words of certain ranks count as secrets."""

    reach: str
    """Matches the stretch that follows the cue."""
    word: str
    ranks: tuple[SecretRank, ...]
    weakest_name: SecretRank = SecretRank.HASH
    cue: str = ""
    """A lower-case pattern. Without it, the cues are names with a minimum up to `weakest_name`."""
    before: int = 0
    """How many characters before the cue count too, within its line."""


_ANY = SecretRank.HARMLESS
_KEY_FORMATS = (
    SecretRule(
        "private key",
        r"(?P<secret>-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:(?!-----)[\s\S]){0,16000}+-----END [A-Z\d ]{1,40}-----"
        r"|(?:(?:\s|\\n){1,40}[\w+/=]{16,})*))",
        _ANY,
    ),
    SecretRule(
        "private-lines", r"Private-Lines: \d{1,3}\s{1,2}(?P<secret>(?:\s?[\w+/=]{16,})+)", _ANY
    ),
    SecretRule("eyj", r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)", _ANY),
    SecretRule(
        "ls0tls1crudjti", r"(?P<secret>LS0tLS1CRUdJTiB(?:SU0Eg|QUklW|FQyBQ|PUEVO)[\w+/=]+)", _ANY
    ),
    SecretRule("sk-", r"(?<![\w-])(?P<secret>sk-[\w-]{20,})", SecretRank.ODD),
    SecretRule("k_live_|k_test_|whsec_", r"\b(?P<secret>(?:[rs]k_(?:live|test)|whsec)_\w{16,})"),
    SecretRule(
        "ghp_|gho_|ghu_|ghs_|ghr_|github_pat_|hf_|npm_|\\_",
        r"\b(?P<secret>(?:gh[pousr]|hf|npm)\\?_[A-Za-z0-9]{30,}|github\\?_pat[\w\\]{22,})",
        _ANY,
    ),
    SecretRule("glpat-|xox|pypi-", r"\b(?P<secret>(?:glpat-|xox[a-z]-|pypi-AgE)[\w.-]{16,}\w)"),
    SecretRule("akia|asia|aiza", r"\b(?P<secret>A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35})"),
    SecretRule("sg.|ya29.|hvs.", r"\b(?P<secret>(?:SG\.[\w-]{16,99}|ya29|hvs)\.[\w.-]{16,}\w)"),
    SecretRule("fm2_|age-secret", r"\b(?P<secret>(?:fm2_|AGE-SECRET-KEY-1)[\w+/=,-]{16,})"),
    SecretRule("pmn_|pmn\\_", r"(?P<secret>pmn\\?_[0-9a-f]{16,})", _ANY),
    SecretRule("$", r"(?P<secret>\$(?:2[aby]|apr1|argon2id?|[156y])\$[\w$./=,+]{20,})", _ANY),
)

_URLS = (
    SecretRule("://", r"://[^\s/:]{0,200}:(?!\d{1,5}[/?#])(?P<secret>[^\s/]{1,300})@[\w\[$<{]"),
    SecretRule("://", r"://[^\s/:\[]{1,200}:(?!\d{1,5}[/?#])(?P<secret>[\w+/=%!.-]{1,300})@[\w\[]"),
    SecretRule("://", r"://(?P<secret>[\w-]{12,300}):?(?:x-oauth-basic)?@\w", SecretRank.UUID),
    SecretRule("%3a%2f%2f", r"(?i)%3A%2F%2F[\w.-]{0,80}%3A(?P<secret>[\w.-]{1,200})%40"),
    SecretRule("@tcp(|@unix(", r"\w:(?P<secret>[^\s:]{1,300})@(?:tcp|unix)\("),
    SecretRule("jdbc:oracle", r"jdbc:oracle:\w{1,9}:\w{1,80}/(?P<secret>[^\s@]{1,200})@"),
    SecretRule(
        "@",
        r"[:/](?<=\w.)(?P<secret>[^\s:/@\"']{8,200})@(?!sha\d|v?\d+\b(?!\.\d+\.\d+\.))[\w/]",
        SecretRank.RANDOM,
    ),
    SecretRule(
        "@", r":(?<=[a-z]:)(?![\da-f-]{16})(?P<secret>[^\s:/@\"']{8,200}+)@\w", SecretRank.PASSWORD
    ),
    SecretRule(
        "hooks.slack.com", r"hooks\.slack\.com/(?:services|workflows)/(?P<secret>[\w/]{20,})", _ANY
    ),
    SecretRule(
        "hook/|hooks/|token/|tokens/|secret/|key/|reset/|password/|invite/",
        r"(?:hooks?|tokens?|secret|key|reset|password|invite)/(?:\d{1,24}/)?"
        r"(?P<secret>[\w-]{16,200}+)(?!\.\w)",
        SecretRank.RANDOM,
    ),
    SecretRule("rtmp", r"rtmps?://\S{1,200}/(?P<secret>[\w-]{12,200})", SecretRank.UUID),
    SecretRule("/bot", r"/bot\d{6,12}:(?P<secret>[\w-]{20,200})"),
    SecretRule("code=", r"[?&]code=(?P<secret>[\w%/.=-]{12,400})", SecretRank.HASH),
)

_HEADERS = (
    SecretRule(
        "authorization",
        rf"(?i:authorization)(?:{ASSIGN}|{QUOTE}?, ?| )\[?{QUOTE}?"
        r"(?i:bearer|basic|token|api-?key) +(?P<secret>[\w.~+/=:-]{6,})",
    ),
    SecretRule(
        "authorization",
        rf"(?i:authorization){ASSIGN}{QUOTE}?[\w-]{{2,30}} {BARE}",
        SecretRank.PASSWORD,
    ),
    SecretRule(
        "bearer |basic ", r"\b(?i:bearer|basic) (?P<secret>[\w.~+/=-]{12,})", SecretRank.UUID
    ),
    SecretRule(
        "cookie|curl",
        rf"(?:(?i:cookies?)(?:{ASSIGN}|{QUOTE}?, ?| )|curl\b{SAME_COMMAND} -b )"
        r"(?P<block>[^\n]{1,4000})",
        SecretRank.UUID,
        each=r"""(?:=|["']: ?["'])(?P<secret>[^\s;,"'\\]{8,4000})""",
    ),
)

_FILES = (
    # .netrc, .pgpass, and the cookie jar of curl.
    SecretRule("login", rf"\blogin +\S{{1,200}}\s{{1,40}}password +{BARE}", SecretRank.WORD),
    SecretRule(
        ":",
        r":(?<=[\w*]:)(?:\d{4,5}|\*):(?:[A-Za-z_*][\w.*@-]{0,80}+:){2}" + BARE,
    ),
    SecretRule(
        "true\t|false\t", rf"\t(?:TRUE|FALSE)\t\d{{1,12}}\t\S{{1,200}}\t{BARE}", SecretRank.UUID
    ),
    # A line that is written to a `.env` file, whatever its name.
    SecretRule(
        ".env",
        r"\b(?:echo|printf) (?P<block>[^\n>]{1,400})>>? ?\S{0,200}\.env",
        SecretRank.PASSWORD,
        each=rf"={VALUE}",
    ),
    SecretRule(
        ".env",
        r"(?s)(?:\.env[\w.-]{0,30} *<<|<<(?=[^\n]{0,200}\.env))-? *['\"]?(\w{1,30})[^\n]{0,200}\n"
        r"(?P<block>.{1,4000}?)\n\1",
        SecretRank.PASSWORD,
        each=rf"={VALUE}",
    ),
    # Every value of a Kubernetes Secret, whose keys are named freely.
    SecretRule(
        "kind: secret",
        r"(?m)^( {0,40})(?:data|stringData):\r?\n(?P<block>(?:\1 [^\n]{0,8000}\n?){1,200})",
        SecretRank.ODD,
        each=rf"(?m)^ +[\w.-]+: +{VALUE}",
    ),
    SecretRule(
        '"kind": "secret"|"kind":"secret"',
        r'"(?:data|stringData)": ?\{(?P<block>[^{}]{1,16000})',
        SecretRank.ODD,
        each=r'": ?"(?P<secret>[^"]+)',
    ),
    SecretRule(
        "securestring|sensitive",
        r"""(?:SecureString|sensitive"?(?:: ?| += )true)[^{}]{0,200}?\b[Vv]alue"""
        + f"(?:{ASSIGN}| ){VALUE}",
    ),
)

_SQL = (
    SecretRule("identified", rf"(?i:identified (?:with \w{{1,40}} )?(?:by|as)) +{QUOTED}"),
    SecretRule("identified", rf"(?i:identified by) +{BARE}", SecretRank.ODD),
    SecretRule("password", rf"(?:PASSWORD|(?i:(?:with|encrypted|login) password)) (?=N?'){QUOTED}"),
    SecretRule("set password", rf"(?i:set password for) \S{{1,200}} ?= ?{QUOTED}"),
)

_USER = rf"[ =]?{QUOTE}?[^\s:,%]{{1,200}}"
_PASSWORD_FLAGS = {
    "mysql|mariadb": r"-p(?!rotocol|ort\b|assword|lugin|ipe\b)",
    "7z|unrar|rar ": "-p",
    " login |sshpass|twine|mongo|cqlsh|cypher-shell|rdesktop|ncftp|useradd|usermod": "-p +",
    "sqlcmd|bcp |isql|osql|tsql|mosquitto_|ipmitool|zip |unzip|ssh-keygen": "-P ?",
    "ssh-keygen": "-N +",
    "redis-cli|valkey-cli|redis-benchmark": "-a +",
    "ldap|security add-": "-w +",
    "ldappasswd|slappasswd": "-s +",
    "snmp": "-[cAX] +",
    "codecov|coveralls": "-t +",
    "openssl": "-[kK] +",
    "xfreerdp|cmdkey|signtool|schtasks": "/(?:p|pass|rp)[: ]",
    "curl|http |https |lftp": rf"(?:-[uUa]|--(?:proxy-)?user|--auth){_USER}[:,]",
    "smbclient|rpcclient": rf"(?:-U|--user){_USER}%",
}
"""The flag that precedes the password, by the prefix of the program's name."""

_PASSWORD_ARGUMENTS = (
    r"htpasswd -\w{0,4}b\w{0,4} (?:-\w \d{1,2} )?\S{1,200}(?: \S{1,80})?(?= \S{1,200}$)",
    r"mosquitto_passwd(?: -c)? -b \S{1,200} \S{1,80}",
    r"rabbitmqctl (?:add_user|change_password|authenticate_user) \S{1,80}",
    r"mysqladmin [^\n]{0,200}?\bpassword",
    r"net user \S{1,80}(?! /)",
    r"wpa_passphrase \S{1,80}",
    r"ConvertTo-SecureString(?: -String)?",
)
"""The commands whose next argument is a password."""

_ECHO = r"\b(?:echo|printf) (?:-[ne] |['\"]?%s['\"]? )?"
_READS_A_SECRET = (
    r"sudo -S|-stdin|passwd\b|--with-token|--passphrase-fd|secrets? (?:set|create|put)|login\b"
    r"|kinit"
)
# The options after a container's name or a package's are not that program's.
_PROGRAM = r"\b(?<!name )(?<![=-])(?:%s)(?:(?<= )|[\w.-]{0,20}+(?= ))"
_COMMANDS = (
    *(
        SecretRule(programs, rf"{_PROGRAM % programs}{SAME_COMMAND}(?<=\s)(?:{flag}){ARGUMENT}")
        for programs, flag in _PASSWORD_FLAGS.items()
    ),
    SecretRule(
        "passw|rabbitmqctl|net user|wpa_|securestring",
        rf"(?m)\b(?:{'|'.join(_PASSWORD_ARGUMENTS)}) {ARGUMENT}",
    ),
    SecretRule("pass:", rf"(?:-pass\w{{0,4}}|-key)[ =]{QUOTE}?pass:{BARE}"),
    SecretRule(
        "sqlplus|expdp|impdp|rman|sqlldr",
        r"\b(?:sqlplus|expdp|impdp|rman|sqlldr)(?: -\w| target)? \w{1,80}/"
        r"(?P<secret>[^\s@]{1,200})",
    ),
    SecretRule(
        "echo |printf ",
        rf"{_ECHO}{QUOTE}?(?:\w{{1,40}}:)?{BARE}[^\n|]{{0,9}}\|"
        rf"[^\n|;&]{{0,200}}(?:{_READS_A_SECRET})",
    ),
    SecretRule(
        "secret|config:set",
        r"(?:secrets?[ :](?:set|create|put|add)|config:set) (?P<block>[^\n|;&]{1,1000})",
        SecretRank.PASSWORD,
        each=rf"={VALUE}",
    ),
    SecretRule("<<<", rf"(?:{_READS_A_SECRET})[^\n]{{0,200}}?<<< ?{ARGUMENT}"),
)

# In these places a random text is a secret, unless it has a public label or prefix.
_UNNAMED = (
    SecretRule(" -p", rf" -[pP] (?![\da-f-]{{16}}){ARGUMENT}", SecretRank.PASSWORD),
    SecretRule(" -k | --key", rf" -(?:k |-key[ =]){ARGUMENT}", SecretRank.UUID),
    SecretRule(
        "config ", rf"\bconfig(?: \S{{1,200}}+){{1,3}}? [\w.-]{{1,80}}+:{BARE}", SecretRank.PASSWORD
    ),
    SecretRule(
        "://",
        rf"://\S{{1,200}}+(?: [\w.@-]{{1,40}}+)? {VALUE}{QUOTE}?{LINE_END}",
        SecretRank.RANDOM,
    ),
    SecretRule(
        " -",
        rf" -(?:[aAkKpPstwW] ?|-value[ =]){QUOTE}?(?P<secret>[\w+/=!@#$%^*.-]{{10,256}}+)",
        SecretRank.RANDOM,
    ),
    SecretRule("=", rf"=(?<=[A-Z][A-Z\d]=){VALUE}", SecretRank.RANDOM),
    SecretRule(
        ":",
        r":(?<=[a-z][a-z\d]:)(?P<secret>[\w+!#$%^*.-]{10,256}+)(?![:/(])",
        SecretRank.RANDOM,
    ),
)

RULES = (*_KEY_FORMATS, *_URLS, *_HEADERS, *_FILES, *_SQL, *_COMMANDS, *_UNNAMED)

_OTHER_FIELDS = r"(?:(?!(?i:name|key)\W{1,3}[:=])[^{}<>]){0,160}?"
_LINE_START = r"""(?:^|\n|["'])[ \t>#*+<-]*"""
FORMS = (
    ValueForm(f"(?! :'){ASSIGN}{QUOTED}", SecretRank.LABEL),  # `:'name'` is a variable of psql.
    ValueForm(ASSIGN + BARE, SecretRank.ODD),
    # As in a shell, a query or a connection string; a keyword argument has a comma or a bracket.
    ValueForm(rf"(?<=[A-Z\d])=(?!=){BARE}", SecretRank.LABEL),
    ValueForm(rf"=(?![\w.]{{1,200}}[,)]|=){BARE}", SecretRank.WORD),
    ValueForm(
        rf"(?i:(?<=password)|(?<=passwd)|(?<=pwd))=(?![\w.]{{1,200}}[,)]|=|\w+[._]){BARE}",
        SecretRank.LABEL,
    ),
    # A plain word counts only on a line of its own, as in YAML or a header.
    ValueForm(
        rf""": +(?P<secret>[A-Za-z][a-z-]{{6,200}}+)(?:(?=["'])|{LINE_END})""",
        SecretRank.LABEL,
        before=_LINE_START,
    ),
    ValueForm(
        rf"(?i:(?<=password)|(?<=passwd)|(?<=passphrase)){ASSIGN}"
        rf"(?P<secret>[A-Za-z][a-z\d-]{{3,200}}+){LINE_END}",
        SecretRank.LABEL,
    ),
    # Declarations with a type.
    ValueForm(
        rf"(?i:: ?&?(?:'static )?\w{{0,9}}str(?:ing)?|\s{{1,9}}string|\[\d{{0,4}}\]) ?= ?{QUOTED}",
        SecretRank.LABEL,
    ),
    # XML, and a name and its value as two fields of one item.
    ValueForm(
        r"""(?:"| [^<>\n]{1,200})?>\s{0,40}(?:<!\[CDATA\[)?"""
        r"""(?P<secret>[^<\s\]]{1,4000})(?:\]\]>)?\s{0,40}</""",
        SecretRank.LABEL,
    ),
    ValueForm(
        r"</\w{1,20}>\s{0,80}<(?:value|string)>(?P<secret>[^<\s]{1,4000})</", SecretRank.LABEL
    ),
    ValueForm(
        rf"""{QUOTE}?(?:,|\s|: ?\{{){_OTHER_FIELDS}\b\w{{0,12}}(?i:value){ASSIGN}{QUOTED}""",
        SecretRank.LABEL,
    ),
    ValueForm(
        rf"""{QUOTE}?[,\s]{{1,80}}{QUOTE}?\w{{0,12}}(?i:value){ASSIGN}{BARE}""", SecretRank.WORD
    ),
    ValueForm(
        rf"""{QUOTE}?[ \t]{SAME_COMMAND}(?<= )--(?:value|body|data|text)[ =]{ARGUMENT}""",
        SecretRank.WORD,
    ),
    # Arguments of a call, and comparisons.
    ValueForm(rf"""{QUOTE}, ?{QUOTE}{BARE}""", SecretRank.ODD),
    ValueForm(
        rf"""(?:\(|{QUOTE}?\]? ?[!=]==? ?|{QUOTE}?\)? (?:\|\||\?\?|or) """
        rf"|{ASSIGN}[\w.]{{0,40}}[(\[]){QUOTED}",
        SecretRank.ODD,
    ),
    ValueForm(r"=\{(?P<secret>[^\n}]{1,256})\}(?=[;\"']|$)", SecretRank.ODD),
    ValueForm(r":[-=](?P<secret>[^\s}]{1,256})\}", SecretRank.ODD),
    # On the next line.
    ValueForm(
        rf"{ASSIGN}(?:[>|][-+]?|\\)?\r?\n\s{{0,40}}(?:- )?{VALUE}(?<!:){QUOTE}?,?{LINE_END}",
        SecretRank.ODD,
    ),
    # After a flag, a directive or a command that sets it.
    ValueForm(rf" +{ARGUMENT}", SecretRank.ODD, before=r"(?:^|\s)(?=-)"),
    ValueForm(
        rf" +{ARGUMENT}",
        SecretRank.ODD,
        before=r"\b(?:ENV|ARG|(?i:set\w{0,3}|export))(?: -{1,2}\w{1,9})? ",
    ),
    ValueForm(
        rf"(?: \d)?[ \t]{{1,80}}{VALUE}{QUOTE}?;?{LINE_END}",
        SecretRank.ODD,
        SecretRank.RANDOM,
        before=r"(?:^|\n)[ \t]*",
    ),
    # Beside it in a table.
    ValueForm(
        rf"(?: {{2,80}}|\t{{1,9}}){VALUE}{LINE_END}", SecretRank.ODD, before=r"(?:^|\n)[ \t]*"
    ),
    ValueForm(
        rf"[`*]{{0,2}} {{0,80}}[|\u2502] {{1,40}}{VALUE}`? {{0,80}}(?:[|\u2502]|{LINE_END})",
        SecretRank.ODD,
    ),
    # Prose.
    ValueForm(
        rf"(?: \([^()\n]{{1,40}}\)| (?:for|of|on)(?: \S{{1,80}}){{1,4}}?)(?:{ASSIGN}| is ){VALUE}",
        SecretRank.ODD,
        SecretRank.RANDOM,
    ),
    ValueForm(rf"`? (?:is|was)(?: now| still)?:? {VALUE}", SecretRank.ODD, SecretRank.RANDOM),
    ValueForm(
        rf"`?(?: (?:has been |was |is )?(?:\w{{3,9}} )?to| ->)?[ \t]{{1,80}}{VALUE}",
        SecretRank.PASSWORD,
        SecretRank.RANDOM,
    ),
)

_WORD = (
    r"""(?<![^\s"'`,;:=|()<>\[\]{}])(?!-)(?P<secret>[\w+/~!@#$%^&*.-]{8,}+={0,2})"""
    r"""(?![\w(]|\\[^rn"])"""
)
_SAME_LINE, _NEXT_LINES = r"[^\n]{0,160}", r"[^\n]{0,300}(?:\n[^\n]{0,300}){0,3}"
_HASH_THAT_ENDS_A_LINE = rf"(?:(?<=\n) {{0,9}}|: {{1,9}})(?P<secret>[\da-f-]{{32,128}}+){LINE_END}"
VICINITIES = (
    Vicinity(_NEXT_LINES, _WORD, (SecretRank.RANDOM,), before=100),
    Vicinity(rf"{_SAME_LINE}\n?{_SAME_LINE}", _WORD, (SecretRank.PASSWORD,), SecretRank.ODD),
    Vicinity(
        _SAME_LINE, rf"{QUOTE}(?P<secret>\w{{20,200}}+){QUOTE}", (SecretRank.HASH,), SecretRank.ODD
    ),
    # What a sentence announces: "use the following token:".
    Vicinity(
        r"(?: [^\n:]{0,80})?:(?:\s{1,9}[\da-f])",
        _HASH_THAT_ENDS_A_LINE,
        (SecretRank.UUID, SecretRank.HASH),
        SecretRank.WORD,
    ),
    # What follows an account's name or a database's address, or the credentials of a call.
    Vicinity(
        _SAME_LINE,
        rf"(?![A-Z][a-z]{{1,40}}\d{{1,4}}(?![\w!@#$%^&*])){_WORD}",
        (SecretRank.RANDOM, SecretRank.PASSWORD),
        cue=r"(?:user(?:name)?|admin|root|log ?in|sign in|(?:auth(?:enticate)?|connect(?:ion)?"
        r"|bind|sign|verify|crypt|hmac|fernet)(?==?\()|dbname|jdbc)(?![a-z/])"
        r"""(?:["']? ?[:=] ?["']?[\w.@-]{1,80})?""",
    ),
)

PUBLIC_LABEL = r"""(?x)
    (?: (?i: (?<![a-z])(?:[ugo]?u?ids?|(?<=[?&])v|etag|h1|cid|rev|ref|tag|pod|job|run)
           | ssh-\w+ | nistp\d+ | sha-?\d*(?:sum)? | md5 | hash | digest | checksum | integrity
           | fingerprint | thumbprint | nonce | base64 | commit | version | request | trace | cursor
           | boundary | serial | name
           | (?:public|pub|host|site|publishable|cache|idempotency)[ _-]?key | peer | certificate
           | (?:next|page|continuation)[_-]?token | websocket-\w+ | challenge | state )
      | [a-z]I[dD]s? )
    (?:\ is)? (?:[^\w})]|_){0,6} \Z
"""
"""A label that marks the random-looking value after it as public, such as `commit` or `id`."""

PUBLIC_PREFIX = (
    r"(?:sha\d{1,3}|req|msg|toolu|call|chatcmpl|run|cus|pk|pi|ch|sub|evt|price|prod|acct|user|org"
    r"|dpl|prj|tmp|ssh)[_.-]|AAAA[BCE]|SHA256:"
)
"""The prefixes of random-looking values that are public ids."""
