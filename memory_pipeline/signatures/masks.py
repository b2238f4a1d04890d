"""Masking of the parts of an error message that vary between runs, such as paths, times and ids."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from memory_pipeline.signatures.tool_rules import RulePattern
from memory_pipeline.system.text import word_set


class Mask(NamedTuple):
    """A regex substitution that removes one kind of volatile text."""

    keywords: tuple[str, ...]
    """The pattern runs only if the message contains one of these, ignoring case."""
    pattern: str
    replacement: str = ""


_DIGITS = tuple("0123456789")
_EPHEMERAL_PORT = r"(?!33060|5005[01]|5432\d|61616)(?:3[2-9]|[45]\d|6[0-5])\d{3}\b"
_PRIVATE_NETWORK = r"(?:10\.\d+|172\.(?:1[6-9]|2\d|3[01])|192\.168)"
_UNIT = "(?:[nuµm]?s|secs?|seconds?|milliseconds?|mins?|minutes?|[kKMGT]i?B|bytes)"
_POSITION = "(?:lines?|col(?:umn)?|pos(?:ition)?|offset|char(?:acter)?|byte|row)"
_COUNTED = (
    "pid",
    "process",
    "thread",
    "goroutine",
    "job",
    "run",
    "build",
    "worker",
    "attempt",
    "seed",
)
_TRACED = "(?:request|trace|correlation|transaction|session|job|run|build)"

# Advice and context, which vary with the version and the project; then times and addresses.
_BEFORE_PATHS = (
    Mask(("you mean",), r"(?i)[.;,]? {0,9}\(?(?:did|do|maybe|perhaps) you mean.*"),
    Mask(("(@inc", "(include_path", "(tried"), r"\((?:@INC|include_path|tried).*"),
    Mask((" setup command",), r"^in \S+ setup command"),
    Mask(("(from ",), r"\(from (?:[^()]|\([^()]*\))*\)"),
    Mask(("]",), r"(?: \[(?:-W[\w=+,-]+|/\S+proj|[a-z]+-[a-z-]+)|  \[[a-z-]+)\]$|\[\*\] "),
    Mask(("stop.",), r" +Stop\.$"),
    Mask((" project ",), r"\b(?:on|for|in|of) project \S+"),
    Mask(("needed by", "required by"), r",? (?:needed|required) by (?:['`‘\"]|\S+@)\S+"),
    Mask(("/",), r"""(?<=['"‘])(?:file://)?/[^'"’]* [^'"’]*(?=/[^/'"’ ]*['"’])""", "/home/folder"),
    Mask(("command not found",), r"command not found: (\S+)$", r"\1: not found"),
    Mask(("command not found",), r": command not found", ": not found"),
    Mask(("20",), r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? \w+ +\w+ .{0,14}20\d\d"),
    Mask(("20",), r"\b20\d\d[-/]\d\d[-/]\d\d(?:T[\d_:.+-]+Z?)?|\b\d\d/\d\d/20\d\d"),
    Mask(
        ("0:", "1:", "2:", "3:", "4:", "5:", "6:", "7:", "8:", "9:"), r"\b\d\d:\d\d:\d\d[\d.,]*Z?"
    ),
    Mask((".0.0.", "::1"), r"127\.0\.0\.1|0\.0\.0\.0|\[::1\]|(?<![\w:])::1\b", "localhost"),
    Mask(("10.", "172.", "192.168."), rf"(?<![\w.]){_PRIVATE_NETWORK}\.\d+\.\d+\b", "host"),
    Mask(_DIGITS, rf"(:|\b[Pp]ort\W{{1,3}}|localhost\W{{1,4}}){_EPHEMERAL_PORT}", r"\1"),
)
_AFTER_PATHS = (
    Mask(
        ("line", "col", "pos", "offset", "char", "byte", "row"),
        rf"(?i)(?:\b(?:at|on|near|in) )?\b{_POSITION}[:=]? ?\d+(?:[-:.]\d+)*",
    ),
    Mask(("out of range", "out of bounds", "out-of-bounds"), r"(?<![\w$])-?\d+\b"),
    Mask(("too long", "too large", "too many", "too big"), r"\(\d+ ?[>/] ?(\d+)", r"(\1"),
    # Addresses, but not Windows' error codes.
    Mask(("0x",), r"\b0x(?![8Cc][0-9A-Fa-f]{7}\b)[0-9A-Fa-f]{5,}\b|\+0x[0-9a-f]+"),
    # UUIDs, the names of Kubernetes' pods, temporary files, hashes and random names.
    Mask(("-",), r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"),
    Mask(("-",), r"-[b-z2-9]{8,10}(?<!\D{8})-[b-z2-9]{5}\b"),
    Mask(("tmp", "temp"), r"\b(te?mp)[._-]?(?=[a-z_]*[A-Z\d])\w{6,}|\b(tmp)[a-z_]{8}\b", r"\1\2"),
    Mask(_DIGITS, r"(?<![^\W_])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}(?![^\W_])"),
    Mask(_DIGITS, r"\b(?:\d{9}|[\dA-F]{12})[\dA-F]*\b|\b(?=(?:[A-Za-z]+\d+){4})[A-Za-z\d]{12,}\b"),
    Mask(_DIGITS, r"(?<=[a-z][-#@])\d{5,}\b(?![.]\d|['\"`’])|\(\d+:\d+\)"),
    # Durations and sizes, unless they are quoted as input.
    Mask(_DIGITS, rf"(?<![\w'\"`.])(?:\d+[hm])*\d+(?:\.\d+)? ?{_UNIT}\b(?!['\"`])"),
    # Ids and counters.
    Mask(
        _COUNTED,
        rf"(?i)\b({'|'.join(_COUNTED)})[ :=#(]{{1,2}}(?:\d+(?:/| of )\d+|\d\d+|(?<=attempt )\d)",
        r"\1",
    ),
    Mask(("id",), r"(?i)(?<![a-z])(id)\W{1,4}\d+\b", r"\1"),
    Mask(("id",), rf"(?i)\b({_TRACED}[ _-]?id)\W{{1,4}}(?=[a-z-]*\d)[\w-]+", r"\1"),
    Mask(_DIGITS, r"\b\d+ (?:attempts?|tries|retries)\b|==\d+==|\b\d+#\d+:|(?<=\w)\[\d{3,}\](?=:)"),
)

_NUMBER = r"""(?xi)
    (?P<kept>
        (?<!\w)(?:'[^' ]*'|"[^" ]*"|`[^`' ]*[`']) | ^\(?\d+\b(?!\.)
      | \b(?:20[0-6]|30[1-8]|4[0-2]\d|431|451|5[0-2]\d)\b(?!\.\d)
      | (?:err\w*|code|status|port|version|signal|state|http\S{0,200}|host|[=<>~^]=?)\W{0,3}\d[\w.]*
      | [\w*:-]:\d+ | [a-z_][\w.-]*\d[\w.]* | \d+\.\d+\.[\w.]+
    )
  | \d+\.\d{3,} | \d{3,}(?:\.\d+)?
"""
_TOKEN = re.compile(r"\w+(?:\.\w+)*|(?<=\d),|[-+*/<>=!&|%;{}\[\]~^]")
_SPECIFIC = re.compile(
    r"""(?x)
    (?P<kind>
        ^(?:[\w$]+(?:\.|::))*\w*(?:Error|Exception)\b
      | \b[A-Z]{1,4}\d{3,6}\b | \bE[A-Z]{4,}\b | \[Errno\ -?\d+\] | \(os\ error\ \d+\)
    )
  | (?<!\w) (?: '[^']+' | "[^"]+" | `[^`']+[`'] | ‘[^’]+’ | “[^”]+” )
  | (?<!\S) (?: \S*(?:[\d_/]|\w[.=@]\w|::|[a-z][A-Z]|[A-Z]{3})\S* | --?\w\S* )
    """
)
# A plain word that the phrase around it shows to be a name.
_SUBJECT = re.compile(
    r"""(?x)
    (?:^|(?<=:\ )) (?![A-Z]\w*(?:Error|Exception)) [\w.+-]+
        (?=:\ (?i:not\ |no\ such|unbound|permission|is\ a\ ))
  | \b\w+ (?=\ is\ not\ (?:defined|a\ function))
  | (?: (?<=undefined:\ ) | (?<=found\ for\ ) | (?<=requirement\ ) | (?<=named\ )
      | (?<=package\ ) | (?<=table:\ ) | (?<=column:\ ) ) \S+
    """
)
# Words that say that something went wrong, and nothing about what.
_BLAND = word_set(
    """a abort aborted aborting above again an and are assert assertion assertionerror at bad be
    been build bus check checks code command compilation compile complete completed connection core
    could denied detected did done due dumped during emitted encountered ended err errno error
    errors exception execution exit exited exiting fail failed failing failure failures false fatal
    fault fetch file finished following for found from generated has have in incomplete internal is
    job killed main no non none not now null occurred of ok on one oops operation or out panic
    permission please problem problems process program recoverable refused result returned run
    runtime runtimeerror script see segmentation sigabrt sigkill signal sigsegv some something
    status step stop stopped subcommand subprocess success successful successfully suite suites task
    terminated test tests the there time timed timeout to true try unexpected unhandled unknown was
    went were what with wrong zero"""
)

_URL = r"""\b(?!file:)[a-z][a-z+]{1,9}://(?:[^\s/@]*@)?([^\s/'"`)]*)([^\s?#'"`)]*)[^\s'"`)]*"""
_PATH = r"""(?x)
    (?P<before> \b(?:[Ii]n|from|at|on|of|by|under|parsing|decode|processing|compiling|executing)
        (?:\ (?:the\ )?(?:file|directory|folder))? :?\ + )?
    (?<![\w.@/\\~+-]) (?P<quote>['"`‘]?) (?:file://)?
    (?P<path> (?:[A-Z]:(?=[\\/]))?
        (?: [\w.@~+-]*+ (?:[/\\]++[\w.@~+%-]++)++ [/\\]?
          | [\w+-]++(?:\.[\w-]+)*\.[A-Za-z]\w{0,9}\b ) )
    (?P<line> ['"`’]? (?::\d+|\ \d+:\d+|\(\d+[,:)]|:\[\d+,|,?\ (?:on\ |at\ )?line\ \d+)
        [\d:,.\])-]* )?
"""
_ABOUT_A_FILE = (
    r"no such|not? (?:be )?found|exist|denied|(?:a|empty) directory|missing|no rule|enoent|eacces"
    r"|\b404\b|(?:not|n't|unable to|failed to|error) "
    r"(?:find|open|stat|read|load|locat|resolv|creat|access|writ|remov)"
)
_FILE_ENDINGS = word_set(
    """awk c cc cfg cjs cmake conf cpp crt cs css csv cxx dart db diff ex exs f f90 go gradle gz h
    hpp hs html ini jar java js json jsx key kt l less lock log lua md mjs mk ninja o patch pem php
    pl proto py rb rs scala scss sh sql sqlite swift tar tcl tf tgz toml ts tsx txt vue war whl xml
    y yaml yml zip"""
)
_IMPORTED_ENDINGS = "h", "hh", "hpp", "pm", "proto"
_SYSTEM_ROOTS = word_set("bin dev etc lib lib64 proc run sbin sys usr")
_WORK_ROOTS = word_set(
    """__w app build builds code data github home mnt opt private project repo root src srv tmp
    Users var work workspace workspaces"""
)


def masked(message: str, volatile: Sequence[RulePattern] = ()) -> str:
    """Remove what changes between runs from a message. `volatile` adds a tool's own patterns."""
    for pattern in volatile:
        message = pattern.sub(_without_first_group, message)
    return _apply(_AFTER_PATHS, _mask_paths(_apply(_BEFORE_PATHS, message)))


def without_data(message: str) -> str:
    """Remove numbers of three or more digits, except statuses, ports, codes and versions."""
    if not re.search(r"\d{3}", message):
        return message
    return re.sub(_NUMBER, lambda found: found["kept"] or "", message)


def key(message: str) -> str:
    """Reduce a masked message to its words and operators, since tools vary quotes and spaces."""
    return "".join(_TOKEN.findall(message))


def family(message: str) -> str:
    """Reduce a masked message to its kind of error, by also removing names and values."""
    return key(_SPECIFIC.sub(lambda found: found["kind"] or "", _SUBJECT.sub("", message)))


def names_something(message: str) -> bool:
    """Return whether a masked message contains a name or a value besides its error type."""
    return bool(_SUBJECT.search(message)) or any(
        not found["kind"] and not is_bland(found[0]) for found in _SPECIFIC.finditer(message)
    )


def is_bland(message: str) -> bool:
    """Return whether a message is generic enough to describe any failure."""
    # Numbers below 256 count as generic, since they may be exit statuses.
    words = re.findall(r"[^\W_]+", message.lower())
    return not re.search(r"""['"`]\w""", message.replace("‘", "'")) and all(
        word in _BLAND or (len(word) < 4 and word.isdecimal() and int(word) < 256) for word in words
    )


def _mask_paths(message: str) -> str:
    """Remove the paths that only locate an error, and shorten those that the error is about."""
    if not re.search(r"[/\\]|\w\.\w", message):
        return message
    about_a_file = bool(re.search(_ABOUT_A_FILE, message.lower()))
    if "://" in message:
        # A URL's path matters only if something was not found. Otherwise the host is enough.
        message = re.sub(
            _URL, lambda url: url[1] + url[2].replace("/", " ") * about_a_file, message
        )
    return re.sub(_PATH, lambda path: _mask_path(path, about_a_file), message)


def _mask_path(found: re.Match[str], about_a_file: bool) -> str:
    path = found["path"].replace("\\", "/").rstrip("./")
    root, *rest = path.split("/")
    name = rest[-1] if rest else root
    ending = name.rpartition(".")[2] if "." in name else ""
    is_absolute = bool(rest) and (root in ("", "~") or root.endswith(":"))
    is_on_disk = is_absolute and (root or ending or len(rest) > 3 or rest[0] in _WORK_ROOTS)
    is_label = found.string.startswith(": ", found.end()) and not about_a_file
    is_file = (is_label and rest and ending) or ending in _FILE_ENDINGS
    if not (is_on_disk or is_file or "line" in (found["line"] or "")):
        # A dotted name, a host, a route, or what was imported.
        return found[0].replace(found["path"], name) if rest and ending else found[0]
    is_folder = not (ending or about_a_file or (is_absolute and rest[0] in _SYSTEM_ROOTS))
    # The same complaint about another file has the same fix, unless the file is what is lacking.
    is_any_file = ending in _FILE_ENDINGS and not about_a_file and (rest or not found["quote"])
    if found["line"] or found["before"] or is_label or is_folder or is_any_file:
        return ""
    if not is_absolute and re.search(r"(?i)module|import|require|resolve", found.string):
        return found["quote"] + path.lstrip("./")  # A module is named by its whole path.
    name = re.sub(r"[-_]\d{6,}(?=\.[a-z])", "", name)  # A build's number, or a date.
    return found["quote"] + (path if ending in _IMPORTED_ENDINGS and not is_absolute else name)


def _without_first_group(found: re.Match[str]) -> str:
    """Return a match's text without its first group, or "" if it has no group."""
    start, end = found.span(1) if found.lastindex and found[1] is not None else found.span()
    return found.string[found.start() : start] + found.string[end : found.end()]


def _apply(masks: Sequence[Mask], message: str) -> str:
    lowered = message.lower()
    for mask in masks:
        if any(keyword in lowered for keyword in mask.keywords):
            message = re.sub(mask.pattern, mask.replacement, message)
    return message
