"""Detect a technique: an edit that fixes a library's or tool's error, and is reusable elsewhere."""

import re
import sys
from collections.abc import Sequence

from memory_pipeline.domain.capture_events import Hunk
from memory_pipeline.memory.capture.diffs import MAX_LINE_LENGTH, MAX_QUOTED_LINES, is_prose
from memory_pipeline.signatures.error_categories import categories_of, is_assertion

_CONFIGURATION = r"""(?x)
    (?:^|/)
    (?: (?:package|tsconfig[\w.]*|jsconfig|composer|deno)\.json | (?:pyproject|Cargo)\.toml
      | (?:requirements|constraints)[\w.-]*\.(?:txt|in) | setup\.(?:cfg|py) | go\.mod | Gemfile
      | (?:pytest|tox|mypy)\.ini | CMakeLists\.txt | (?:GNU)?[Mm]akefile | Dockerfile | pom\.xml
      | build\.gradle(?:\.kts)? | [\w.-]+\.config\.\w+ | \.\w+rc(?:\.\w+)? | \w+\.csproj
      | (?:docker-)?compose\.ya?ml ) $
"""
_TOOL_INPUT = r"\.(?:ya?ml|toml|ini|cfg|conf|tf|properties)$"
_LIBRARY_FRAME = r"site-packages|dist-packages|/lib/python\d|node_modules|\bnode:internal|/gems/"
_FRAME = r'(?m)^\s*File "([^"]+)", line \d+|^(\S+\.py):\d+: (?:in )?\w|^\s+at .*?(\S+):\d+:\d+\)?$'
# Errors that any program's own code can cause, even when a library calls that code.
_GENERIC = r"""(?x)
    \b(?:Name|Syntax|Indentation|UnboundLocal|Index|ZeroDivision|Recursion)Error | NoneType
  | KeyError:\ \S+(?:\ \||$) | ReferenceError:\ (?!require|__dirname|__filename|exports)
  | of\ (?:undefined|null) | is\ not\ a\ function | nil\ pointer | NullPointer | \bCONFLICT\b
  | has\ no\ attribute | positional\ argument | unexpected\ keyword | cannot\ import\ name
  | unsupported\ operand | can\ only\ concatenate | object\ is\ not\ \w+ | invalid\ literal
  | No\ module\ named | Cannot\ find\ module | (?i:no\ such\ file)
"""
_GUIDANCE = r"""(?ix)
    deprecated | (?:was|been|is)\ (?:removed|moved|renamed) | no\ longer\ (?:supported|available)
  | \binstead\b | \bERR_[A-Z_]+ | outside\ a\ module | in\ ES\ module | not\ JSON\ serializable
  | codec\ can't | offset-naive | bytes-like\ object | missing\ separator"""
_MALFORMED = (
    r"(?i)DecodeError(?<!UnicodeDecodeError)|pars(?:e|er|ing) ?error|unexpected token|EJSONPARSE"
)
_LITERAL = r""""[^"]*"|'[^']*'|\b\d+\b"""
_IMPORT = r"\s*(?:import|from\s+\S+\s+import|#\s*include|use)\s"
_IDENTIFIER = r"[A-Za-z_]\w{2,}"


def is_configuration(hunk: Hunk) -> bool:
    """Return whether a hunk is in a tool's configuration file, such as `pyproject.toml`."""
    return bool(re.search(_CONFIGURATION, hunk.path))


def find_technique(
    edits: Sequence[Hunk], summary: str, evidence: str, own_names: Sequence[str] = ()
) -> list[Hunk]:
    """Return the hunks that fix a library's or tool's error, if they are short enough to quote.

    `own_names` are the modules named in the error that belong to the project itself.
    """
    hunks = _relevant_hunks(edits, summary, evidence)
    lines = [text for hunk in hunks for text in (*hunk.removed, *hunk.added) if text.strip()]
    is_quotable = 0 < len(lines) <= MAX_QUOTED_LINES and max(map(len, lines)) < MAX_LINE_LENGTH
    if not is_quotable or not all(hunk.removed or hunk.added for hunk in hunks):
        return []
    is_red = is_assertion(summary) and re.search(r"(?i)assert|expect\(", evidence)
    is_typo = re.search(_MALFORMED, summary) and not re.search(_GUIDANCE, summary)
    if is_red or is_typo or "--- FAIL" in evidence or "unformatted" in categories_of(summary):
        return []
    if all(map(is_configuration, hunks)) or _adds_standard_import(hunks, summary):
        return hunks
    has_addition = any(hunk.added for hunk in hunks)
    return hunks if has_addition and _is_from_library(summary, evidence, hunks, own_names) else []


def _relevant_hunks(edits: Sequence[Hunk], summary: str, evidence: str) -> list[Hunk]:
    """Narrow edits to the files that the error names, then to hunks it points to, plus imports."""
    edits = [hunk for hunk in edits if not is_prose(hunk)]
    named = [hunk for hunk in edits if hunk.path.rpartition("/")[2] in evidence]
    words = set(re.findall(_IDENTIFIER, summary))

    def is_quoted(hunk: Hunk) -> bool:
        return any(len(text.strip()) > 5 and text.strip() in evidence for text in hunk.removed)

    def shares_a_word(hunk: Hunk) -> bool:
        return not words.isdisjoint(re.findall(_IDENTIFIER, " ".join(hunk.removed + hunk.added)))

    def is_import(hunk: Hunk) -> bool:
        return bool(hunk.added) and all(re.match(_IMPORT, text) for text in hunk.added if text)

    candidates = named or edits
    # A word in common is too little to pick one hunk out of a large change.
    is_small = sum(len(hunk.removed + hunk.added) for hunk in edits) <= 3 * MAX_QUOTED_LINES
    pointed = [*filter(is_quoted, candidates)] or [*filter(shares_a_word, candidates * is_small)]
    return [hunk for hunk in candidates if not pointed or hunk in pointed or is_import(hunk)]


def _adds_standard_import(hunks: Sequence[Hunk], summary: str) -> bool:
    def is_standard(line: str) -> bool:
        module = re.match(r"\s*(?:import|from) (\w+)", line)
        is_named = module and any(f"'{name}'" in summary for name in re.findall(r"\w+", line))
        is_python = module and is_named and module[1] in sys.stdlib_module_names
        return bool(is_python or re.match(r"\s*#\s*include <", line))

    added = [text for hunk in hunks for text in hunk.added if text.strip()]
    return bool(added) and all(map(is_standard, added)) and not any(h.removed for h in hunks)


def _is_from_library(
    summary: str, evidence: str, hunks: Sequence[Hunk], own_names: Sequence[str]
) -> bool:
    frames = ["".join(groups) for groups in re.findall(_FRAME, evidence)]
    is_javascript = bool(re.search(r"(?m)^\s+at .*:\d+:\d+", evidence))
    innermost = frames[0 if is_javascript else -1] if frames else ""
    is_in_library = bool(re.search(_LIBRARY_FRAME, innermost))
    if re.search(_GUIDANCE, summary):
        return not re.search(r"(?m)^[\s>]*(?:raise|throw) ", evidence) or is_in_library
    if re.search(_GENERIC, summary):
        return _names_a_library(summary, evidence, hunks, own_names)
    if frames:
        is_in_caller = all(hunk.path.rpartition("/")[2] in " ".join(frames) for hunk in hunks)
        return is_in_library and is_in_caller and not _changes_only_data(hunks, summary)
    # With no traceback, accept only a tool's complaint about its input file.
    return all(
        re.search(_TOOL_INPUT, hunk.path) and hunk.path.rpartition("/")[2] in evidence
        for hunk in hunks
    )


def _names_a_library(
    summary: str, evidence: str, hunks: Sequence[Hunk], own_names: Sequence[str]
) -> bool:
    """Return whether a generic error, such as a missing attribute, is about a library's module."""
    if origin := re.search(r"cannot import name .* \((\S+)\)", summary):
        return bool(re.search(_LIBRARY_FRAME, origin[1]))
    module = re.search(r"module '(\w+)[\w.]*' has no attribute", summary)
    function = re.search(r"TypeError: (\w+)\(\) (?:missing|got|takes)", summary)
    removed = " ".join(text for hunk in hunks for text in hunk.removed)
    if not module and function:
        module = re.search(rf"(?<![\w.])(?!self\.|cls\.)(\w+)\.{function[1]}\(", removed)
    # A traceback has a frame of the project's own module only if the error arose within it.
    is_local = module and re.search(rf"(?<!-packages)/{module[1]}(?:\.py|/)", evidence)
    return bool(module and not is_local and module[1] not in own_names)


def _changes_only_data(hunks: Sequence[Hunk], summary: str) -> bool:
    """Return whether an edit changes only literal values, none of them suggested by the error."""
    old = "\n".join(line for hunk in hunks for line in hunk.removed)
    new = "\n".join(line for hunk in hunks for line in hunk.added)
    values = set(re.findall(_LITERAL, new)) - set(re.findall(_LITERAL, old))
    quoted = (rf"['\"`]{re.escape(value[1:-1])}['\"`]" for value in values)
    is_suggested = any(re.search(pattern, summary) for pattern in quoted)
    return re.sub(_LITERAL, "", old) == re.sub(_LITERAL, "", new) and not is_suggested
